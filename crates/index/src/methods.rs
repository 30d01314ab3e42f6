//! The trait's methods on each kind itself, where they need no import and take whatever converts to their arguments.

/// For a kind's `Index`, with its `Debug`. It needs `KIND`, `SearchParams::request`, `build_with_ids`, `to_device`,
/// `check_file_fits` and `from_fields`. Within the kind's `impl` of the trait, `of_any_kind` supplies what follows from those, and
/// `of_row_store` what follows from a `store`, a `check_fit` and a `commit` of its changes.
#[doc(hidden)]
#[macro_export]
macro_rules! index_methods {
    (@forward $(fn $name:ident $(<$life:lifetime>)? (& $(@$mut:tt)? $(, $argument:ident: $type:ty = $passed:expr)*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`Index::", stringify!($name), "`](warpnear_index::Index::", stringify!($name), ").")]
        pub fn $name $(<$life>)? (&$($mut)? self $(, $argument: $type)*) -> $output {
            $crate::Index::$name(self $(, $passed)*)
        }
    )*};
    (of_any_kind) => {
        fn kind(&self) -> &'static str {
            Self::KIND
        }

        fn as_dyn(&self) -> &dyn $crate::Index {
            self
        }

        fn to_device(&self, device: &$crate::Device) -> $crate::Result<Box<dyn $crate::Index>> {
            Ok(Box::new(Self::to_device(self, device)?))
        }
    };
    (@of_store $(fn $name:ident($($argument:ident: $type:ty)?) -> $output:ty = $of_store:ident;)*) => {$(
        fn $name(&self $(, $argument: $type)?) -> $output {
            self.store.$of_store($($argument)?)
        }
    )*};
    (of_row_store) => {
        $crate::index_methods! { @of_store
            fn device() -> &$crate::Device = device;
            fn len() -> usize = visible;
            fn dim() -> usize = dim;
            fn numbering() -> $crate::internal::Numbering = numbering;
            fn ids() -> $crate::Result<Vec<i64>> = ids;
            fn contains(id: i64) -> $crate::Result<bool> = contains;
            fn vectors_of(ids: &[i64]) -> $crate::Result<$crate::Matrix<f32>> = vectors_of;
        }

        fn locator(&self) -> &dyn $crate::internal::Locator {
            &self.store
        }

        fn check_originals(&self, originals: $crate::Vectors<'_>) -> $crate::Result<()> {
            self.store.check_originals(self.metric(), originals)
        }

        fn insert(
            &mut self,
            rows: $crate::Vectors<'_>,
            ids: $crate::Ids<'_>,
            repeats: $crate::internal::Repeats,
        ) -> $crate::Result<$crate::AddReport> {
            rows.check_dim("rows", self.store.dim())?;
            self.check_fit(rows.rows())?;
            let change = self.store.stage(rows, ids, repeats)?;
            self.commit(&change).map(|()| change.report)
        }

        fn delete(&mut self, ids: &[i64]) -> $crate::Result<usize> {
            let change = self.store.stage_removal(ids)?;
            self.commit(&change).map(|()| change.gone.len())
        }
    };
    () => {
        impl Index {
            /// An index of `rows`, which may be on any device. Their ids are their numbers.
            ///
            /// A row with a NaN or an infinity is skipped, and a `tracing` warning counts those.
            pub fn build<'a>(
                device: &$crate::Device,
                rows: impl Into<$crate::Vectors<'a>>,
                params: &IndexParams,
            ) -> $crate::Result<Self> {
                Self::build_with_ids(device, rows, $crate::Ids::NEXT, params)
            }

            $crate::index_methods! { @forward
                fn device(&) -> &$crate::Device;
                fn len(&) -> usize;
                fn is_empty(&) -> bool;
                fn dim(&) -> usize;
                fn metric(&) -> $crate::Metric;
                fn memory_bytes(&) -> usize;
                fn is_mapped(&) -> bool;
                fn next_id(&) -> i64;
                fn ids(&) -> $crate::Result<Vec<i64>>;
                fn contains(&, id: i64 = id) -> $crate::Result<bool>;
                fn add<'a>(&@mut, rows: impl Into<$crate::Vectors<'a>> = rows.into()) -> $crate::Result<$crate::AddReport>;
                fn add_with_ids<'a>(
                    &@mut,
                    rows: impl Into<$crate::Vectors<'a>> = rows.into(),
                    ids: impl Into<$crate::Ids<'a>> = ids.into()
                ) -> $crate::Result<$crate::AddReport>;
                fn upsert<'a>(
                    &@mut,
                    rows: impl Into<$crate::Vectors<'a>> = rows.into(),
                    ids: impl Into<$crate::Column<'a, i64>> = ids.into()
                ) -> $crate::Result<$crate::AddReport>;
                fn remove<'a>(&@mut, ids: impl Into<$crate::Column<'a, i64>> = ids.into()) -> $crate::Result<usize>;
                fn compact(&@mut) -> $crate::Result<()>;
                fn reconstruct<'a>(
                    &,
                    ids: impl Into<$crate::Column<'a, i64>> = ids.into()
                ) -> $crate::Result<$crate::Matrix<f32>>;
                fn search<'a>(
                    &,
                    queries: impl Into<$crate::Vectors<'a>> = queries.into(),
                    k: usize = k,
                    params: &SearchParams = &params.request()
                ) -> $crate::Result<$crate::Neighbors>;
                fn search_into<'a>(
                    &,
                    queries: impl Into<$crate::Vectors<'a>> = queries.into(),
                    params: &SearchParams = &params.request(),
                    out: $crate::NeighborsMut<'_> = out
                ) -> $crate::Result<()>;
                fn range_search<'a>(
                    &,
                    queries: impl Into<$crate::Vectors<'a>> = queries.into(),
                    radius: f32 = radius,
                    params: &SearchParams = &params.request()
                ) -> $crate::Result<$crate::RangeNeighbors>;
                fn effort_for(&, k: usize = k, recall: f64 = recall) -> $crate::Result<Option<usize>>;
                fn save(&, path: impl AsRef<std::path::Path> = path.as_ref()) -> $crate::Result<()>;
                fn to_bytes(&) -> $crate::Result<Vec<u8>>;
            }

            /// Reads a saved index of this kind onto `device`. A file that was cut short or changed is an error.
            pub fn load(device: &$crate::Device, path: impl AsRef<std::path::Path>) -> $crate::Result<Self> {
                $crate::internal::read_file(path.as_ref(), |bytes| Self::from_bytes(device, bytes))
            }

            /// Like [`load`](Self::load), but the rows stay in the file, and searches on the CPU read them there.
            ///
            /// The file is read once for its checksum. Changes are kept in memory, and never written to it. If another
            /// program writes into it, calls fail; one may replace it, as [`save`](Self::save) does. On a card, only the
            /// host originals of an IVF index can stay in their file.
            pub fn load_mapped(device: &$crate::Device, path: impl AsRef<std::path::Path>) -> $crate::Result<Self> {
                $crate::internal::read_file(path.as_ref(), |bytes| Self::read(device, bytes, $crate::internal::Access::Mapped))
            }

            /// Like [`load`](Self::load), from a file's bytes.
            pub fn from_bytes(device: &$crate::Device, bytes: &[u8]) -> $crate::Result<Self> {
                Self::read(device, bytes, $crate::internal::Access::Copied)
            }

            fn read(device: &$crate::Device, bytes: &[u8], access: $crate::internal::Access) -> $crate::Result<Self> {
                let fits = |fields: &$crate::internal::Fields<'_>| Self::check_file_fits(device, fields);
                Self::from_fields(device, &$crate::internal::Fields::read_kind_for(bytes, (Self::KIND, access), fits)?)
            }
        }

        impl std::fmt::Debug for Index {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::Fact::describe(self, formatter)
            }
        }
    };
}
