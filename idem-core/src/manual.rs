//! The manual. Start with the [`tutorial`], and then find your case in the [`recipes`].
//!
//! These modules hold only text, and a program cannot import them.

// The pages are the files in `docs`. They link to each other by reference, as in `[text][keys]`, and
// end with definitions that point at files, as in `[keys]: keys.md`. For rustdoc, `links!` puts other
// definitions before the text, and Markdown uses the first definition of a label.
//
// The test suite includes this file to run the pages' examples, because it has their dependencies.

macro_rules! pages {
    ($($page:ident $($section:literal)*,)*) => {
        #[cfg(not(doctest))]
        macro_rules! links {
            () => {
                concat!($(
                    "[", stringify!($page), "]: crate::manual::", stringify!($page), "\n",
                    $(
                        "[", stringify!($page), $section, "]: ",
                        "crate::manual::", stringify!($page), $section, "\n",
                    )*
                )* "\n")
            };
        }
        #[cfg(not(doctest))]
        pub(crate) use links;

        $(
            #[cfg_attr(not(doctest), doc = links!())]
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            pub mod $page {}
        )*
    };
}

// Each line is a page, followed by those of its sections that another page links to.
pages! {
    agents,
    architecture,
    attribute "#what-is-compared",
    batches,
    deploys "#adopting-idem" "#what-no-check-can-see",
    doubts "#undo",
    dynamodb,
    extending "#a-store" "#a-transaction-adapter",
    formats,
    guarantee "#settling-a-doubt",
    http "#settling-a-request",
    keys "#the-canonical-text",
    mysql,
    operating "#running-a-command-once",
    performance,
    recipes "#a-queue-worker" "#adopting-idem-on-a-live-system",
    recovery,
    stores,
    testing,
    transactions,
    tutorial,
}
