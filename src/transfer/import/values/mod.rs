//! What the names of columns and the text of cells mean, in any format.

pub mod cells;
pub mod columns;
pub mod dates;
pub mod paths;
pub mod patterns;
pub mod restrictions;
pub mod status;
