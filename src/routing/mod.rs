//! Choosing where a visit to a link leads. Edges and writers run the same code. No I/O.

mod choose;
mod location;
mod platform;
mod request;

pub use choose::{Chosen, Visit, Visitor, destination_for, draw_variant, matching_rule};
pub use location::{added_path, is_safe_to_add, write_location};
pub use platform::Platform;
pub use request::first_language;
