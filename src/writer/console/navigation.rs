//! The links to the console's pages, and who is signed in.

use maud::{Markup, html};

use crate::writer::service::auth::Caller;

struct Place {
    name: &'static str,
    path: &'static str,
    /// An SVG path, drawn as lines in a square of 20 units.
    icon: &'static str,
}

const fn place(name: &'static str, path: &'static str, icon: &'static str) -> Place {
    Place { name, path, icon }
}

const FOR_EVERYONE: &[Place] = &[
    place("Links", "/-/", "M8 6H6a4 4 0 0 0 0 8h2M12 6h2a4 4 0 0 1 0 8h-2M7 10h6"),
    place("Analytics", "/-/analytics", "M4 16v-5M10 16V4M16 16V8"),
    place("Import and export", "/-/transfer", "M6 16V4M3 7l3-3 3 3M14 4v12M11 13l3 3 3-3"),
    place("Audit log", "/-/audit", "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M10 6v4l3 2"),
];

const FOR_ADMINS: &[Place] = &[
    place("Review", "/-/admin/review", "M5 17V3M5 4h11l-3 3.5 3 3.5H5"),
    place("Keys", "/-/admin/keys", "M6 7a3 3 0 1 0 0 6 3 3 0 0 0 0-6M9 10h8v3M14 10v2"),
    place("Domains", "/-/admin/domains", "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14c-4 4-4 10 0 14 4-4 4-10 0-14M3 10h14"),
    place("Blocklist", "/-/admin/blocklist", "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M5 5l10 10"),
    place("Sinks", "/-/admin/sinks", "M3 4h14l-5 7v4l-4 2v-6z"),
    place("Edges", "/-/admin/edges", "M3 4h14v5H3zM3 11h14v5H3zM6 6.5h1M6 13.5h1"),
];

fn is_current(place: &Place, path: &str) -> bool {
    if place.path == "/-/" {
        matches!(path, "/" | "/-/" | "/-/bulk" | "/-/bulk/job" | "/-/link")
    } else {
        path.starts_with(place.path)
    }
}

fn links(places: &[Place], path: &str) -> Markup {
    html! {
        @for place in places {
            a href=(place.path) aria-current=[is_current(place, path).then_some("page")] {
                svg viewBox="0 0 20 20" aria-hidden="true" { path d=(place.icon) {} }
                (place.name)
            }
        }
    }
}

/// `path` is that of the page that is being shown.
pub fn navigation(caller: &Caller, owner_name: Option<&str>, path: &str) -> Markup {
    html! {
        @if let Some((key, name)) = caller.key().zip(owner_name) {
            nav.places aria-label="Console" {
                (links(FOR_EVERYONE, path))
                @if caller.is_admin() { span.group { "Admin" } (links(FOR_ADMINS, path)) }
            }
            form.account method="post" action="/-/sign-out" {
                p { span.muted { "Signed in as " } strong { bdi { (name) } } @if name != key.grant.role.to_string() { span.muted { " (" (key.grant.role) ")" } } }
                button.quiet { "Sign out" }
            }
        } @else if path != "/-/sign-in" {
            a.button.quiet href="/-/sign-in" { "Sign in" }
        }
    }
}
