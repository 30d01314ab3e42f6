//! Saving and loading. `docs/index-files.md` lists the fields.

use warpnear_core::internal::{check_interrupt, try_collect};
use warpnear_index::internal::{Calibration, Numbering};
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_quant::{Codec, Quantizer};
use warpnear_store::internal::{Fields, Writer, damaged};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, ElementType, Error, MAX_DIM, MatrixView, Result, Vectors};

use crate::index::History;
use crate::originals::{Kept, RecentRows};
use crate::range::RangeFit;
use crate::recall::Checkpoint;
use crate::training::Training;
use crate::transform::Transform;
use crate::{IdStorage, Ids, Index, IndexParams};

/// Rows are read and appended in pieces of about this many bytes.
const PIECE_BYTES: usize = 64 << 20;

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
        let codes = self.pieces().map(|places| self.codes_at(&places?)?.bytes().to_vec());
        out.pieces("codes", self.len() * self.code_bytes(), codes)?;
        if let Some(Kept { place, rows }) = &self.originals {
            out.text("originals_place", place)?;
            let originals = rows.pieces().map(|places| rows.codes_at(&places?)?.bytes().to_vec());
            out.pieces("originals", self.len() * rows.code_bytes(), originals)?;
        }
        match model.id_storage {
            IdStorage::None => Ok(()),
            _ => out.pieces("ids", self.len(), self.pieces().map(|places| self.ids_at(&places?))),
        }
    }

    /// The places of all rows. Pieces span lists, because each costs a wait for the card.
    fn pieces(&self) -> impl Iterator<Item = Result<Vec<i64>>> {
        let (budget, mut places) = (PIECE_BYTES.min(self.device().scratch_budget()), self.places());
        batches(self.len(), budget / (self.code_bytes() + 2 * size_of::<i64>()))
            .map(move |piece| check_interrupt().and_then(|()| try_collect(places.by_ref().take(piece.len()))))
    }

    #[doc(hidden)]
    pub fn from_fields(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let lengths = fields.array::<u32>("lengths")?;
        let mut index = read_model(device, fields, lengths.len())?;
        index.set_probe_metric(fields.text("probe_metric")?.parse()?);
        index.set_transforms(read_transforms(fields)?)?;
        if fields.find("originals_place").is_some() {
            index.keep_originals(fields.text("originals_place")?.parse()?, read_element(fields)?)?;
        }
        let (rows, code_bytes) = (lengths.iter().map(|&rows| rows as usize).sum(), index.code_bytes());
        let codes = fields.matrix::<u8>("codes", [rows, code_bytes])?;
        let codes = MatrixView::from_slice(&codes, [rows, code_bytes])?;
        let shape = index.originals.as_ref().map(|kept| ([rows, kept.rows.code_bytes()], kept.element()));
        let (bytes, mut copy) =
            (shape.map(|(shape, _)| fields.matrix::<u8>("originals", shape)).transpose()?, Vec::new());
        let originals = match shape.zip(bytes.as_deref()) {
            Some(((shape, element), bytes)) => {
                Some(Vectors::from_any_bytes(MatrixView::from_slice(bytes, shape)?, element, &mut copy)?)
            }
            None => None,
        };
        let has_ids = index.id_storage() != IdStorage::None;
        let ids = has_ids.then(|| fields.matrix::<i64>("ids", [rows, 1])).transpose()?;
        let mut lists =
            (0..).zip(lengths.iter()).flat_map(|(list, &rows)| std::iter::repeat_n(list, rows as usize));
        for piece in batches(rows, PIECE_BYTES / (code_bytes + size_of::<i64>())) {
            check_interrupt()?;
            let lists = try_collect(lists.by_ref().take(piece.len()))?;
            let ids = ids.as_ref().map_or(Ids::NEXT, |ids| ids[piece.clone()].into());
            let originals = originals.map(|originals| originals.slice_rows(piece.clone())).transpose()?;
            index.add_codes(codes.slice_rows(piece)?, originals, (&lists).into(), ids)?;
        }
        if index.len() != rows {
            return Err(damaged(format!("{} of its rows are not finite", rows - index.len())));
        }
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

/// The index before any row is added.
fn read_model(device: &Device, fields: &Fields<'_>, lists: usize) -> Result<Index> {
    let (dim, codec) = (fields.number("dim")?, fields.text("codec")?.parse::<Codec>()?);
    Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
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

fn read_element(fields: &Fields<'_>) -> Result<ElementType> {
    fields.choice("element", ElementType::ALL.iter().map(|&element| (element, element)))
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
