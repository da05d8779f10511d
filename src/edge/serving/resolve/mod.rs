//! The resolve stage: finding what a request names. `route` reads the path, and `Resolver` looks a code up in the hot
//! cache, and then in the table or its record cache.

mod hot_cache;
mod resolver;
mod route;

pub use hot_cache::{CacheQuery, HotCache};
pub use resolver::Resolver;
pub use route::{PathBuffer, Route, is_for_writer, route};
