//! Saving and loading. `docs/index-files.md` lists the fields.

use warpnear_index::Index as _;
use warpnear_index::internal::{Calibration, Fields, RowStore, Writer, write_matrix};
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, Error, MatrixView, Result};

use crate::Index;
use crate::parts::Parts;

impl Index {
    pub(crate) fn write_fields(&self, out: &mut Writer<'_>) -> Result<()> {
        let Parts {
            metric,
            intermediate_degree,
            seed,
            built_rows,
            least_width,
            links,
            entries,
            grid,
            levels,
        } = self.parts();
        out.text("metric", metric)?;
        out.number("degree", links.columns())?;
        out.number("intermediate_degree", intermediate_degree)?;
        out.array("seed", &[seed])?;
        out.number("built_rows", built_rows)?;
        least_width.map_or(Ok(()), |width| out.number("least_width", width))?;
        out.array("entries", entries)?;
        if let Some((centre, step)) = grid {
            out.array("grid_centre", centre)?;
            out.array("grid_step", &[step])?;
        }
        if let Some((origins, spacing)) = levels {
            out.array("level_origins", origins)?;
            out.array("level_spacing", &[spacing])?;
        }
        self.calibration.write(out, self.affordable_efforts()?)?;
        write_matrix(out, "links", links)?;
        self.store.write(out, true)
    }

    #[doc(hidden)]
    pub fn from_fields(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let read = |store: RowStore| {
            let shape = [store.rows().rows(), fields.number("degree")?];
            let links = fields.matrix("links", shape)?;
            // A value for each column, and one for all.
            let scale = |each: &str, all: &str| {
                let read = |_| {
                    Ok::<_, Error>((
                        fields.matrix::<f32>(each, [1, store.dim()])?,
                        fields.matrix(all, [1, 1])?[0],
                    ))
                };
                fields.find(each).map(read).transpose()
            };
            let (grid, levels) =
                (scale("grid_centre", "grid_step")?, scale("level_origins", "level_spacing")?);
            let parts = Parts {
                metric: fields.text("metric")?.parse()?,
                intermediate_degree: fields.number("intermediate_degree")?,
                seed: fields.matrix("seed", [1, 1])?[0],
                built_rows: fields
                    .find("built_rows")
                    .map_or(Ok(shape[0]), |_| fields.number("built_rows"))?,
                least_width: fields.find("least_width").map(|_| fields.number("least_width")).transpose()?,
                links: MatrixView::from_slice(&links, shape)?,
                entries: &fields.array("entries")?,
                grid: grid.as_ref().map(|(centre, step)| (&**centre, *step)),
                levels: levels.as_ref().map(|(origins, spacing)| (&**origins, *spacing)),
            };
            Ok(Self { calibration: Calibration::read(fields)?, ..Self::from_parts(store, parts)? })
        };
        finished(device, RowStore::read(device, fields).and_then(read))
    }
}
