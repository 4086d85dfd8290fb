//! The macros that declare flags.

/// Declares a group of flags. Parsing, help, the reference and the schema all follow from it.
///
/// The first item is the [`Group`](crate::Group): its TOML table, then any methods of
/// [`GroupSpec`](crate::GroupSpec). Each later item is a [`Flag`](crate::Flag): its type, its key
/// in that table and its default, then any methods of [`FlagSpec`](crate::FlagSpec).
///
/// ```
/// use allocconf::{ByteSize, Environment, Registry, Sources, define_flags};
///
/// define_flags! {
///     /// The inference engine.
///     pub static ENGINE = group("runtime.engine").conf_variable("ENGINE_CONF");
///
///     /// How many threads decode at once.
///     pub static WORKERS: u32 = flag("workers", 4).min(1).max(64).legacy("ENGINE_THREADS");
///
///     /// The memory that the prompt cache may take.
///     pub static CACHE: ByteSize = flag("cache", ByteSize(1 << 30)).live();
/// }
///
/// let environment = Environment::from_iter([("ENGINE_CONF", "workers:8,cache:512MiB")]);
/// let snapshot = Registry::new(&[&ENGINE])?.resolve(&Sources::new().environment(environment))?;
/// assert_eq!(snapshot.get(&WORKERS), 8);
///
/// snapshot.install()?;
/// assert_eq!(CACHE.get(), ByteSize(512 << 20));
/// # Ok::<(), allocconf::Diagnostics>(())
/// ```
///
/// A flag with no doc comment does not compile:
///
/// ```compile_fail
/// allocconf::define_flags! {
///     /// The inference engine.
///     pub static ENGINE = group("runtime.engine");
///
///     pub static WORKERS: u32 = flag("workers", 4);
/// }
/// ```
#[macro_export]
macro_rules! define_flags {
    (
        $(#[doc = $group_doc:expr])+
        $group_visibility:vis static $group:ident = group($table:literal)
            $(.$group_option:ident($($group_argument:expr),* $(,)?))*;

        $(
            $(#[doc = $doc:expr])+
            $visibility:vis static $flag:ident: $type:ty = flag($name:literal, $default:expr $(,)?)
                $(.$option:ident($($argument:expr),* $(,)?))*;
        )*
    ) => {
        $(#[doc = $group_doc])+
        $group_visibility static $group: $crate::Group = $crate::Group::new(
            $crate::GroupSpec::new($table, ::std::concat!($($group_doc, "\n"),+))
                $(.$group_option($($group_argument),*))*,
            &[$($crate::__private::ErasedFlag::new(&$flag)),*],
        );

        $(
            $(#[doc = $doc])+
            $visibility static $flag: $crate::Flag<$type> = $crate::Flag::new(|| {
                $crate::FlagSpec::<$type>::new($table, $name, ::std::concat!($($doc, "\n"),+), $default)
                    $(.$option($($argument),*))*
            });
        )*
    };
}

/// Declares an enum that a flag can have as its type, with the name that users write for each variant.
///
/// ```
/// use allocconf::{FlagValue, define_choice};
///
/// define_choice! {
///     /// How weights are stored.
///     pub enum Precision {
///         /// Sixteen bits.
///         Half = "fp16",
///         /// Thirty-two bits.
///         Single = "fp32",
///     }
/// }
///
/// assert_eq!(Precision::parse("fp16"), Ok(Precision::Half));
/// ```
#[macro_export]
macro_rules! define_choice {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $type:ident {
            $($(#[$variant_attribute:meta])* $variant:ident = $name:literal),+ $(,)?
        }
    ) => {
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        $(#[$attribute])*
        $visibility enum $type {
            $($(#[$variant_attribute])* $variant),+
        }

        impl $crate::FlagValue for $type {
            fn parse(text: &str) -> ::std::result::Result<Self, $crate::ValueError> {
                $crate::__private::parse_choice(text, &[$(($name, Self::$variant)),+])
            }

            fn print(&self) -> ::std::string::String {
                ::std::borrow::ToOwned::to_owned(match self {
                    $(Self::$variant => $name),+
                })
            }

            fn kind() -> $crate::Kind {
                $crate::Kind::Choice(&[$($name),+])
            }

            fn to_word(&self) -> ::std::option::Option<u64> {
                ::std::option::Option::Some(*self as u64)
            }

            #[inline]
            fn from_word(word: u64) -> ::std::option::Option<Self> {
                [$(Self::$variant),+].get(word as usize).copied()
            }
        }
    };
}
