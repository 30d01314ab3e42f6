//! What the parameters of all calls have in common.

/// Declares parameters, with `new`, a setter for each, and serde's traits under the calling crate's `serde` feature.
///
/// A parameter without a default is an `Option`, and `as` gives its setter another type. One in parentheses after the
/// name is required. `internal` ones have no setter, and serde skips them.
#[doc(hidden)]
#[macro_export]
macro_rules! params {
    (@or [] $($other:tt)*) => { $($other)* };
    (@or [$($first:tt)+] $($other:tt)*) => { $($first)+ };
    (@field $type:ty) => { Option<$type> };
    (@field $type:ty, $default:expr) => { $type };
    (@declare $name:ident [$($life:lifetime)?] [] $($item:tt)*) => {
        #[derive(Clone, Debug)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default, deny_unknown_fields))]
        $($item)*

        impl $(<$life>)? Default for $name $(<$life>)? {
            fn default() -> Self {
                Self::new()
            }
        }
    };
    (@declare $name:ident [] [$required:ident] $($item:tt)*) => {
        #[derive(Clone, Debug)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(deny_unknown_fields))]
        $($item)*
    };
    (
        $(#[$about:meta])*
        pub struct $name:ident $(<$life:lifetime>)? $(($required:ident: $required_type:ty))? {
            $($(#[$doc:meta])* $field:ident: $type:ty $(as $argument:ty)? $(= $default:expr)?,)*
        }
        $(internal { $($internal:ident: $internal_type:ty),* })?
    ) => {
        $crate::params! { @declare $name [$($life)?] [$($required)?]
            $(#[$about])*
            pub struct $name $(<$life>)? {
                $(pub(crate) $required: $required_type,)?
                $(pub(crate) $field: $crate::params!(@field $type $(, $default)?),)*
                $($(#[cfg_attr(feature = "serde", serde(skip))] pub(crate) $internal: $internal_type,)*)?
            }
        }

        impl $(<$life>)? $name $(<$life>)? {
            #[doc = concat!("The defaults", $(" for this `", stringify!($required), "`",)? ".")]
            pub fn new($($required: $required_type)?) -> Self {
                Self {
                    $($required,)?
                    $($field: $crate::params!(@or [$($default)?] None),)*
                    $($($internal: Default::default(),)*)?
                }
            }
            $(
                $(#[$doc])*
                #[must_use]
                pub fn $field(mut self, $field: $crate::params!(@or [$($argument)?] $type)) -> Self {
                    self.$field = $field.to_owned().into();
                    self
                }
            )*
        }
    };
}

/// Under the calling crate's `serde` feature, implements serde's traits through `Display` and `FromStr`.
#[doc(hidden)]
#[macro_export]
macro_rules! serde_as_name {
    ($type:ty) => {
        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
