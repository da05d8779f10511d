//! How well the scorer tells abuse from honest links. docs/abuse.md has the figures that these tests print.

mod lists;
mod scenarios;
mod signs;
