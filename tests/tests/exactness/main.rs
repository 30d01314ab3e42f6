//! What every exact method promises, tried on each of them: exact search, refinement of all the rows, and
//! IVF-Flat over all its lists.

mod trial;

/// Makes the tests `method::f::device` of each `fn f(trial: &Trial) -> Result<()>`.
macro_rules! for_every_method {
    ($devices:ident: $($body:ident),+ $(,)?) => {
        for_every_method!(@ exact, Exact, $devices: $($body),+);
        for_every_method!(@ ivf_flat, IvfFlat, $devices: $($body),+);
        for_every_method!(@ refine, Refine, $devices: $($body),+);
    };
    (@ $module:ident, $method:ident, $devices:ident: $($body:ident),+) => {
        mod $module {
            use warpnear_tests::{Device, Result};

            use crate::trial::{Method, Trial};
            $(
                fn $body(device: &Device) -> Result<()> {
                    super::$body(&Trial { device, method: Method::$method })
                }
                warpnear_tests::$devices!($body);
            )+
        }
    };
}

mod calls;
mod large;
mod sizes;
mod values;
