//! Saving and loading. `docs/index-files.md` lists the fields.

use warpnear_core::internal::{Buffer, let_go, pieces, try_collect, try_extend};
use warpnear_index::internal::{Calibration, Numbering, read_element, refuse_mapping};
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_quant::{Codec, Quantizer};
use warpnear_store::internal::{Fields, Writer, damaged};
use warpnear_tensor::internal::{batches, finished};
use warpnear_tensor::{Device, ElementType, Error, MAX_DIM, MAX_ROWS, MatrixView, Result, Vectors};

use crate::fit::Shape;
use crate::ids::{NewIds, total};
use crate::index::History;
use crate::lists::{self, Filed};
use crate::originals::{Kept, RecentRows};
use crate::range::RangeFit;
use crate::recall::Checkpoint;
use crate::training::Training;
use crate::transform::Transform;
use crate::{IdStorage, Ids, Index, IndexParams, Originals};

/// What a row's place, list and id take while it passes.
const BOOKKEEPING_BYTES: usize = 20;

impl Index {
    pub(crate) fn write_fields(&self, out: &mut Writer<'_>) -> Result<()> {
        let model = &self.model;
        out.text("metric", model.metric())?;
        out.text("probe_metric", self.probe_metric())?;
        out.text("codec", self.codec())?;
        out.text("element", self.true_rows().unwrap_or(self).element_type().unwrap_or(ElementType::F32))?;
        out.number("residual", self.is_residual().into())?;
        out.text("id_storage", model.id_storage.name())?;
        out.number("probes", self.probes.unwrap_or(0))?;
        self.history.numbering.write(out)?;
        self.history.range_fit.write(out)?;
        self.history.recent.write(out)?;
        self.history.training.map_or(Ok(()), |training| training.write(out))?;
        self.write_curves(out)?;
        self.oversample.map_or(Ok(()), |factor| out.array("oversample", &[factor]))?;
        out.number("dim", model.dim())?;
        out.array("centroids", &self.centroids().to_vec()?)?;
        out.array("parameters", model.coder().map_or(&[][..], Coder::parameters))?;
        out.array("rotation", model.rotator.as_ref().and_then(Rotator::matrix).unwrap_or_default())?;
        write_transforms(out, &model.transforms)?;
        out.array("lengths", self.lists.lengths())?;
        self.write_codes(out, "codes")?;
        if let Some(Kept { place, codec, rows, .. }) = &self.originals {
            out.text("originals_place", place)?;
            if *codec != Codec::Flat {
                out.text("originals_codec", codec)?;
            }
            rows.write_codes(out, "originals")?;
        }
        let ids = |places: Buffer<i64>| match model.id_storage {
            IdStorage::Host => self.ids_at(&places.to_vec()?),
            _ => self.lists.ids(model, &places).inspect(|_| self.lists.let_go(&places))?.to_vec(),
        };
        match model.id_storage {
            IdStorage::None => Ok(()),
            _ => out.pieces("ids", self.len(), self.runs(0).map(|places| ids(places?))),
        }
    }

    fn write_codes(&self, out: &mut Writer<'_>, name: &str) -> Result<()> {
        let codes = self.runs(self.code_bytes()).map(|places| self.passed_codes(&places?)?.bytes().to_vec());
        out.pieces(name, self.len() * self.code_bytes(), codes)
    }

    /// The places of all rows, on the device. Runs span lists, because each costs a wait for the card.
    fn runs(&self, code_bytes: usize) -> impl Iterator<Item = Result<Buffer<i64>>> {
        let most = Writer::piece_rows(self.device(), code_bytes + BOOKKEEPING_BYTES);
        batches(self.len(), most).map(|rows| Ok(self.lists.run(&self.model, rows, 1)?.0))
    }

    /// Fails unless `device` has memory for a file's index.
    #[doc(hidden)]
    pub fn check_file_fits(device: &Device, fields: &Fields<'_>) -> Result<()> {
        let (lengths, (dim, codec)) = (fields.array::<u32>("lengths")?, read_codec(fields)?);
        let shape = Shape {
            device,
            dim,
            lists: Some(lengths.len()),
            metric: fields.text("metric")?.parse()?,
            codec,
            element: read_element(fields)?,
            id_storage: fields.choice("id_storage", IdStorage::NAMES)?,
            originals: read_originals(fields)?,
            is_mapped: fields.is_mapped(),
        };
        fields.matrix::<u8>("centroids", [lengths.len(), dim * size_of::<f32>()])?;
        fields.matrix::<u8>("codes", [total(&lengths), shape.code_bytes(codec)])?;
        shape.check_file_fits(total(&lengths))
    }

    #[doc(hidden)]
    pub fn from_fields(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let lengths = fields.array::<u32>("lengths")?;
        let mut index = read_model(device, fields, lengths.len())?;
        index.set_probe_metric(fields.text("probe_metric")?.parse()?);
        index.set_transforms(read_transforms(fields)?)?;
        if let Some((place, codec)) = read_originals(fields)? {
            index.keep_originals_as(place, codec, read_element(fields)?)?;
        }
        let (rows, has_ids) = (total(&lengths), index.id_storage() != IdStorage::None);
        Error::check_range("the number of rows in the index", rows, 0..=MAX_ROWS)?;
        let codes = fields.matrix::<u8>("codes", [rows, index.code_bytes()])?;
        let originals =
            index.originals.as_ref().map(|kept| fields.matrix("originals", [rows, kept.rows.code_bytes()]));
        let (originals, ids) =
            (originals.transpose()?, has_ids.then(|| fields.matrix("ids", [rows, 1])).transpose()?);
        let stored =
            Stored { lengths: &lengths, codes: &codes, originals: originals.as_deref(), ids: ids.as_deref() };
        finished(device, if fields.is_mapped() { index.map(stored) } else { index.fill(stored) })?;
        let (numbering, recent) = (Numbering::read(fields)?, RecentRows::read(fields, &lengths)?);
        let numbering = if has_ids { numbering.past(index.next_id() - 1) } else { numbering };
        let (range_fit, training) = (RangeFit::read(fields, rows)?, Training::read(fields)?);
        let calibration = Calibration::read(fields)?;
        let checkpoint = Checkpoint::read(fields, &lengths, calibration.is_measured())?;
        index.history = History { numbering, range_fit, recent, training, calibration, checkpoint };
        let oversample =
            fields.find("oversample").map(|_| fields.matrix::<f64>("oversample", [1, 1])).transpose()?;
        index.oversample = oversample.map(|factor| factor[0].max(1.0));
        let probes = fields.find("probes").map(|_| fields.number("probes")).transpose()?;
        index.probes = probes.filter(|&probes| probes > 0);
        Ok(index)
    }
}

/// A file's rows, list after list.
#[derive(Clone, Copy)]
struct Stored<'a> {
    lengths: &'a [u32],
    codes: &'a [u8],
    originals: Option<&'a [u8]>,
    ids: Option<&'a [i64]>,
}

impl Index {
    /// Copies the rows into an empty index, a piece at a time.
    fn fill(&mut self, Stored { lengths, codes, originals, ids }: Stored<'_>) -> Result<()> {
        let (rows, code_bytes) = (total(lengths), self.code_bytes());
        let kept =
            self.originals.as_ref().map(|kept| (kept.rows.code_bytes(), kept.element())).zip(originals);
        let original_bytes = kept.map_or(0, |((bytes, _), _)| bytes);
        let mut lists = (0..).zip(lengths).flat_map(|(list, &rows)| std::iter::repeat_n(list, rows as usize));
        for piece in pieces(rows, code_bytes + original_bytes + BOOKKEEPING_BYTES) {
            let (piece, mut copy) = (piece?, Vec::new());
            let part =
                |all, bytes| MatrixView::<u8>::from_slice(all, [rows, bytes])?.slice_rows(piece.clone());
            let (codes, ids) = (part(codes, code_bytes)?, ids.map(|ids| &ids[piece.clone()]));
            let originals = match kept {
                Some(((bytes, element), all)) => {
                    Some(Vectors::from_any_bytes(part(all, bytes)?, element, &mut copy)?)
                }
                None => None,
            };
            let lists = try_collect(lists.by_ref().take(piece.len()))?;
            self.add_codes(codes, originals, (&lists).into(), ids.map_or(Ids::NEXT, Into::into))?;
            originals.map(|originals| originals.bytes()).iter().chain([&codes]).for_each(MatrixView::let_go);
            let_go(ids.unwrap_or_default());
        }
        match rows - self.len() {
            0 => Ok(()),
            skipped => Err(damaged(format!("{skipped} of its rows are not finite"))),
        }
    }

    /// Has an empty index read from the file whatever would be in the host's memory, but for host ids.
    fn map(&mut self, stored: Stored<'_>) -> Result<()> {
        let Stored { lengths, codes, originals, ids } = stored;
        let mut kept = self.originals.take();
        if self.device().is_cpu() {
            self.take_ids(lengths, ids.unwrap_or_default())?;
            self.map_lists(lengths, codes, ids)?;
        } else if kept.as_ref().is_some_and(|kept| kept.place == Originals::Host) {
            self.fill(stored)?;
        } else {
            return Err(refuse_mapping(self.device()));
        }
        kept.as_mut()
            .zip(originals)
            .map_or(Ok(()), |(kept, originals)| kept.rows.map_lists(lengths, originals, ids))?;
        self.originals = kept;
        Ok(())
    }

    fn map_lists(&mut self, lengths: &[u32], codes: &[u8], ids: Option<&[i64]>) -> Result<()> {
        let device = self.device();
        let ids = ids.map_or_else(|| Buffer::unwritten(device, 0), |ids| Ok(Buffer::mapped(device, ids)))?;
        self.lists =
            lists::mapped(&self.model, lengths, Filed { codes: Buffer::mapped(device, codes), ids })?;
        self.len = total(lengths);
        Ok(())
    }

    /// Does with the ids of mapped lists what an append would.
    fn take_ids(&mut self, lengths: &[u32], ids: &[i64]) -> Result<()> {
        let mut lists = (0..).zip(lengths).flat_map(|(list, &rows)| std::iter::repeat_n(list, rows as usize));
        for piece in pieces(ids.len(), size_of::<i64>()) {
            let ids = &ids[piece?];
            let highest = self
                .id_storage()
                .check(NewIds::Given(MatrixView::from_slice(ids, [ids.len(), 1])?), ids.len())?;
            self.history.numbering = highest.into_iter().fold(self.history.numbering, Numbering::past);
            if self.id_storage() == IdStorage::Host {
                ids.iter()
                    .zip(&mut lists)
                    .try_for_each(|(&id, list): (_, usize)| try_extend(&mut self.host_ids[list], [id]))?;
            }
            let_go(ids);
        }
        Ok(())
    }
}

/// The dimension, and the codec.
fn read_codec(fields: &Fields<'_>) -> Result<(usize, Codec)> {
    let dim = fields.number("dim")?;
    Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
    Ok((dim, fields.text("codec")?.parse()?))
}

fn read_originals(fields: &Fields<'_>) -> Result<Option<(Originals, Codec)>> {
    let codec = fields
        .find("originals_codec")
        .map_or(Ok(Codec::Flat), |_| fields.text("originals_codec")?.parse())?;
    fields.find("originals_place").map(|_| Ok((fields.text("originals_place")?.parse()?, codec))).transpose()
}

/// The index before any row is added.
fn read_model(device: &Device, fields: &Fields<'_>, lists: usize) -> Result<Index> {
    let (dim, codec) = read_codec(fields)?;
    let params = IndexParams::new()
        .metric(fields.text("metric")?.parse()?)
        .element_type(read_element(fields)?)
        .residual(fields.number("residual")? != 0)
        .id_storage(fields.choice("id_storage", IdStorage::NAMES)?);
    let centroids = fields.matrix::<f32>("centroids", [lists, dim])?;
    let centroids = MatrixView::from_slice(&centroids, [lists, dim])?;
    let (parameters, rotation) = (fields.array("parameters")?, fields.array("rotation")?);
    let rotation = (!rotation.is_empty()).then_some(&*rotation);
    let quantizer = Quantizer::from_parameters(&Device::cpu(), codec, dim, &parameters, rotation)?;
    Index::from_trained(device, centroids, &quantizer, &params)
}

fn write_transforms(out: &mut Writer<'_>, transforms: &[Transform]) -> Result<()> {
    out.number("transforms", transforms.len())?;
    transforms.iter().enumerate().try_for_each(|(step, transform)| match transform {
        Transform::Normalize => out.text(&format!("transform.{step}"), "normalize"),
        Transform::Linear { matrix, bias } => {
            out.text(&format!("transform.{step}"), "linear")?;
            out.array(&format!("matrix.{step}"), matrix)?;
            out.array(&format!("bias.{step}"), bias)
        }
    })
}

fn read_transforms(fields: &Fields<'_>) -> Result<Vec<Transform>> {
    let read = |step| {
        Ok(match fields.choice(&format!("transform.{step}"), [(false, "normalize"), (true, "linear")])? {
            false => Transform::Normalize,
            true => Transform::Linear {
                matrix: fields.array(&format!("matrix.{step}"))?.into(),
                bias: fields.array(&format!("bias.{step}"))?.into(),
            },
        })
    };
    (0..fields.number("transforms")?).map(read).collect()
}
