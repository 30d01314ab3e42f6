//! Making an index.

use warpnear_core::internal::try_vec;
use warpnear_quant::internal::{Centroids, train_centroids};
use warpnear_quant::kmeans::KMeansParams;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::internal::cpu::{simd, widen};
use warpnear_tensor::{Device, ElementType, Error, MAX_ROWS, Matrix, Metric, Result, Vectors};

use crate::index::finished;
use crate::model::{Encoding, Model};
use crate::{Index, IndexParams};

impl Index {
    /// An empty index, trained on `rows` from any device. Rows with a NaN or an infinity are ignored.
    pub fn train<'a>(device: &Device, rows: impl Into<Vectors<'a>>, params: &IndexParams) -> Result<Self> {
        finished(device, train_model(device, rows.into(), params).and_then(Self::new))
    }

    /// [`train`](Self::train) and then [`add`](Self::add), on the same rows.
    pub fn build<'a>(device: &Device, rows: impl Into<Vectors<'a>>, params: &IndexParams) -> Result<Self> {
        let rows = rows.into();
        let mut index = Self::train(device, rows, params)?;
        index.add(rows)?;
        Ok(index)
    }

    /// An empty index with a list for each of these centroids.
    pub fn from_centroids<'a>(
        device: &Device,
        centroids: impl Into<Vectors<'a>>,
        params: &IndexParams,
    ) -> Result<Self> {
        let index = adopt_centroids(device, centroids.into(), params).and_then(|centroids| {
            let encoding = Encoding::Flat(params.element_type.unwrap_or(ElementType::F32));
            Self::new(Model { device: device.clone(), centroids, encoding, id_storage: params.id_storage })
        });
        finished(device, index)
    }
}

fn train_model(device: &Device, rows: Vectors<'_>, params: &IndexParams) -> Result<Model> {
    let centroids = Centroids::new(cluster(device, rows, params)?, params.metric)?;
    let encoding = Encoding::Flat(params.element_type.unwrap_or(rows.element_type()));
    Ok(Model { device: device.clone(), centroids, encoding, id_storage: params.id_storage })
}

fn cluster(device: &Device, rows: Vectors<'_>, params: &IndexParams) -> Result<Matrix<f32>> {
    let train = |lists| {
        let kmeans = KMeansParams::new(lists)
            .iterations(params.iterations)
            .seed(params.seed)
            .spherical(params.metric == Metric::Cosine)
            .rows_per_cluster(params.training_rows_per_list);
        train_centroids(device, rows, &kmeans, "lists")
    };
    match train(params.lists.unwrap_or(rows.rows().isqrt().max(1))) {
        Err(Error::TooFewTrainingVectors { rows: finite @ 1.., .. }) if params.lists.is_none() => {
            train(finite.isqrt())
        }
        outcome => outcome,
    }
}

/// Checks the caller's centroids, and copies them to `device` as `f32`.
fn adopt_centroids(device: &Device, centroids: Vectors<'_>, params: &IndexParams) -> Result<Centroids> {
    let (lists, dim) = (centroids.rows(), centroids.dim());
    centroids.check_limits()?;
    Error::check_range("the number of centroids", lists, 1..=MAX_ROWS)?;
    if let Some(asked) = params.lists.filter(|&asked| asked != lists) {
        return Err(Error::InvalidInput(format!(
            "there are {lists} centroids for {asked} lists; supply one for each, or leave `lists` unset"
        )));
    }
    let (mut values, mut staging) = (try_vec(lists * dim)?, Staging::default());
    let on_host = centroids.on(&Device::cpu(), &mut staging)?;
    for (list, centroid) in values.chunks_exact_mut(dim).enumerate() {
        widen(on_host.element_type(), on_host.bytes().host_row(list), centroid);
        if !simd::is_finite(centroid) {
            return Err(Error::InvalidInput(format!(
                "centroid {list} has a NaN or an infinity; supply finite centroids"
            )));
        }
    }
    Centroids::new(Matrix::from_vec(device, values, [lists, dim])?, params.metric)
}
