//! The record cache against a model.
