//! Making an index.

use warpnear_core::internal::{Buffer, try_vec};
use warpnear_index::internal::warn_of_skipped;
use warpnear_quant::internal::{Batch, Centroids, Coder, Rotator, Sample, train_centroids};
use warpnear_quant::kmeans::KMeansParams;
use warpnear_quant::{Codec, Quantizer, Rotation};
use warpnear_search::internal::cpu::{simd, widen};
use warpnear_tensor::internal::{Staging, finished};
use warpnear_tensor::{Device, ElementType, Error, MAX_ROWS, Matrix, Result, Vectors};

use crate::model::{Encoding, Model, batch};
use crate::range::RangeFit;
use crate::training::{Growth, Training};
use crate::{IdStorage, Ids, Index, IndexParams};

/// A codec is trained on a sample of at most this many rows.
const CODEC_TRAINING_ROWS: usize = 100_000;

/// A card that cannot fit this many in its scratch budget leaves the codec's training to the CPU.
const FEWEST_CODEC_TRAINING_ROWS: usize = 16_384;

impl Index {
    /// An empty index, trained on `rows` from any device. Rows with a NaN or an infinity are ignored.
    ///
    /// One that [trains again](IndexParams::lists) needs none, and is exact until it has enough.
    pub fn train<'a>(device: &Device, rows: impl Into<Vectors<'a>>, params: &IndexParams) -> Result<Self> {
        let rows = rows.into();
        let has_true_rows = params.codec == Codec::Flat || params.originals.is_some();
        let grows = params.lists.is_none() && has_true_rows && params.id_storage != IdStorage::None;
        let train = || {
            let (model, is_trained) = match train_model(device, rows, params) {
                Err(Error::TooFewTrainingVectors { rows: finite, .. })
                    if grows && (finite > 0 || rows.rows() == 0) =>
                {
                    (placeholder_model(device, rows, params)?, false)
                }
                model => (model?, true),
            };
            let mut index = Self::of(model, params, rows.element_type())?;
            let all = params.all_rows.unwrap_or(rows.rows());
            let for_all = |growth| Growth { trained_rows: all, trusted_for: all + all / 2, ..growth };
            let growth = grows.then(|| {
                if is_trained { Growth::of(&index, rows).map(for_all) } else { Ok(Growth::UNTRAINED) }
            });
            index.history.range_fit = RangeFit::trained_on(all);
            index.history.training = Training::of(params, growth.transpose()?);
            Ok(index)
        };
        finished(device, train())
    }

    /// [`train`](Self::train) and then [`add_with_ids`](Self::add_with_ids), on the same rows.
    pub fn build_with_ids<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Ids<'a>>,
        params: &IndexParams,
    ) -> Result<Self> {
        let rows = rows.into();
        let mut index = Self::train(device, rows, params)?;
        warn_of_skipped(&index.add_with_ids(rows, ids)?);
        warpnear_index::Index::efforts(&index)?;
        Ok(index)
    }

    /// An empty index with a list for each of these centroids, and a codec that needs no training. They are centroids
    /// of the rows as those are given, even if the codec has a rotation.
    pub fn from_centroids<'a>(
        device: &Device,
        centroids: impl Into<Vectors<'a>>,
        params: &IndexParams,
    ) -> Result<Self> {
        let (centroids, codec) = (centroids.into(), params.codec);
        params.check(centroids.dim())?;
        if Coder::needs_training(codec, centroids.dim()) {
            return Err(Error::InvalidInput(format!(
                "{codec} needs training; train the index, or make it from centroids and a trained quantizer"
            )));
        }
        let model = adopt_centroids(device, centroids, params)
            .and_then(|centroids| untrained_model(device, centroids, params));
        finished(device, model.and_then(|model| Self::of(model, params, ElementType::F32)))
    }

    /// An empty index from parts that are already trained, such as another index's
    /// [`centroids`](Self::centroids) and [`quantizer`](Self::quantizer).
    ///
    /// The codec is the quantizer's, whatever `params` say. If it has a rotation, the centroids are those of
    /// rotated rows. Its range stays as it is, so adding many rows that are outside it is an error.
    pub fn from_trained<'a>(
        device: &Device,
        centroids: impl Into<Vectors<'a>>,
        quantizer: &Quantizer,
        params: &IndexParams,
    ) -> Result<Self> {
        let (centroids, params) = (centroids.into(), params.clone().codec(quantizer.codec()));
        centroids.check_dim("centroids", quantizer.dim())?;
        let model =
            adopt_model(device, centroids, quantizer.parameters(), quantizer.rotation_matrix(), &params);
        finished(device, model.and_then(|model| Self::of(model, &params, ElementType::F32)))
    }

    /// Any originals are of this type, unless the parameters name one.
    fn of(model: Model, params: &IndexParams, element: ElementType) -> Result<Self> {
        let (mut index, element) = (Self::new(model)?, params.element_type.unwrap_or(element));
        params.originals.map_or(Ok(()), |place| index.keep_originals(place, element)).map(|()| index)
    }
}

impl IndexParams {
    fn lists_for(&self, rows: usize) -> usize {
        self.lists.unwrap_or(default_lists(rows))
    }

    /// The most that training reads of so many rows.
    #[doc(hidden)]
    pub fn training_rows(&self, rows: usize) -> usize {
        self.lists_for(rows).saturating_mul(self.training_rows_per_list).max(CODEC_TRAINING_ROWS)
    }

    /// Says that the training rows are an even sample of so many, which the index is to suit.
    #[doc(hidden)]
    #[must_use]
    pub fn for_sample_of(self, rows: usize) -> Self {
        Self { all_rows: Some(rows), ..self }
    }
}

/// One list, and a codec that has learnt nothing, for vectors like `rows`.
fn placeholder_model(device: &Device, rows: Vectors<'_>, params: &IndexParams) -> Result<Model> {
    let (dim, codec) = (rows.dim(), params.codec);
    let mut identity = try_vec(if codec.has_matrix() { dim * dim } else { 0 })?;
    identity.iter_mut().step_by(dim + 1).for_each(|value| *value = 1.0);
    let (origin, coder) = (
        Matrix::<f32>::zeros(&Device::cpu(), [1, dim])?,
        Coder::untrained(&Device::cpu(), codec, dim, params.seed)?,
    );
    let params = params.clone().element_type(params.element_type.unwrap_or(rows.element_type()));
    adopt_model(
        device,
        (&origin).into(),
        coder.parameters(),
        (!identity.is_empty()).then_some(&identity),
        &params,
    )
}

pub(crate) fn train_model(device: &Device, rows: Vectors<'_>, params: &IndexParams) -> Result<Model> {
    params.check(rows.dim())?;
    let centroids = cluster(device, rows, params)?;
    if !Coder::needs_training(params.codec, rows.dim()) {
        let params = params.clone().element_type(params.element_type.unwrap_or(rows.element_type()));
        return untrained_model(device, Centroids::new(centroids, params.metric)?, &params);
    }
    if device.is_cpu() || rows.device() == device {
        return train_codec(device, rows, centroids, CODEC_TRAINING_ROWS, params);
    }
    // Beside each row of the sample there may be a rotated one, and a residual.
    let copies = if params.codec.rotation() == Rotation::None { 1 } else { 2 };
    let fitting = device.scratch_budget() / (rows.bytes().columns() + copies * rows.dim() * size_of::<f32>());
    if fitting >= rows.rows().min(FEWEST_CODEC_TRAINING_ROWS) {
        return train_codec(device, rows, centroids, fitting.min(CODEC_TRAINING_ROWS), params);
    }
    let cpu = Device::cpu();
    train_codec(&cpu, rows, centroids.to_device(&cpu)?, CODEC_TRAINING_ROWS, params)?.to_device(device)
}

fn train_codec(
    device: &Device,
    rows: Vectors<'_>,
    centroids: Matrix<f32>,
    count: usize,
    params: &IndexParams,
) -> Result<Model> {
    let IndexParams { codec, metric, seed, id_storage, .. } = *params;
    let mut centroids = Centroids::new(centroids, metric)?;
    let residual = params.is_residual();
    let train = |batch: Batch<'_>| Coder::train(device, codec, batch, Some(metric), seed);
    let (coder, rotator) = Sample { count, seed }.train(device, rows, |sample| {
        let lists = if residual { centroids.assign(sample)? } else { Buffer::unwritten(device, 0)? };

        let Some(rotator) = Rotator::train(device, codec, batch(&centroids, false, sample, &lists), seed)?
        else {
            return Ok((train(batch(&centroids, residual, sample, &lists))?, None));
        };
        // A rotation keeps distances, so the lists stay as they are.
        let (turned, sample) =
            (Centroids::new(rotator.apply(centroids.matrix())?, metric)?, rotator.apply(sample)?);
        let coder = train(batch(&turned, residual, (&sample).into(), &lists))?;
        centroids = turned;
        Ok((coder, Some(rotator)))
    })?;
    Ok(Model {
        device: device.clone(),
        transforms: Vec::new(),
        rotator,
        centroids,
        encoding: Encoding::Coded { coder, residual },
        id_storage,
    })
}

fn adopt_model(
    device: &Device,
    centroids: Vectors<'_>,
    parameters: &[f32],
    rotation: Option<&[f32]>,
    params: &IndexParams,
) -> Result<Model> {
    let dim = centroids.dim();
    params.check(dim)?;
    let centroids = adopt_centroids(device, centroids, params)?;
    assemble(Coder::from_parameters(device, params.codec, dim, parameters)?, rotation, centroids, params)
}

/// The model of a codec that needs no training, from centroids that are not yet rotated.
fn untrained_model(device: &Device, centroids: Centroids, params: &IndexParams) -> Result<Model> {
    let coder = Coder::untrained(device, params.codec, centroids.matrix().columns(), params.seed)?;
    let mut model = assemble(coder, None, centroids, params)?;
    if let Some(rotator) = &model.rotator {
        model.centroids = Centroids::new(rotator.apply(model.centroids.matrix())?, params.metric)?;
    }
    Ok(model)
}

fn assemble(
    coder: Coder,
    rotation: Option<&[f32]>,
    centroids: Centroids,
    params: &IndexParams,
) -> Result<Model> {
    Ok(Model {
        device: coder.device().clone(),
        transforms: Vec::new(),
        rotator: Rotator::before(&coder, rotation)?,
        centroids,
        encoding: match params.codec {
            Codec::Flat => Encoding::Flat(params.element_type.unwrap_or(ElementType::F32)),
            _ => Encoding::Coded { coder, residual: params.is_residual() },
        },
        id_storage: params.id_storage,
    })
}

/// The square root of up to a million rows. Beyond, lists of that length would take far longer to read than to choose.
pub(crate) fn default_lists(rows: usize) -> usize {
    rows.isqrt().max((rows as f64).cbrt().powi(2) as usize / 10).max(1)
}

fn cluster(device: &Device, rows: Vectors<'_>, params: &IndexParams) -> Result<Matrix<f32>> {
    let train = |lists| {
        let kmeans = KMeansParams::new(lists)
            .cells()
            .iterations(params.iterations)
            .seed(params.seed)
            .spherical(params.metric.normalizes())
            .training_rows_per_cluster(params.training_rows_per_list);
        train_centroids(device, rows, &kmeans, "lists")
    };
    match train(params.lists_for(params.all_rows.unwrap_or(rows.rows()))) {
        Err(Error::TooFewTrainingVectors { rows: finite @ 1.., .. }) if params.lists.is_none() => {
            train(default_lists(finite))
        }
        outcome => outcome,
    }
}

/// Checks the caller's centroids, and copies them to `device` as `f32`.
fn adopt_centroids(device: &Device, centroids: Vectors<'_>, params: &IndexParams) -> Result<Centroids> {
    let (lists, dim) = (centroids.rows(), centroids.dim());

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
