//! The respond stage: writing the response that was decided on, and recording the click.

mod counter;
mod pages;
mod recorder;
mod redirect;
mod responder;

pub use counter::ClickCounter;
pub use pages::Pages;
pub use redirect::Caching;
pub use responder::Responder;
