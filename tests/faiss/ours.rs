//! warpnear's side of the comparisons with Faiss in this folder. Arrays travel as `.npy` files in one folder.

use std::path::Path;

use warpnear_io::{VectorFile, write_npy};
use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_quant::kmeans::{KMeans, KMeansParams};
use warpnear_quant::{Codec, Quantizer};
use warpnear_search::exact;
use warpnear_tensor::Device;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: faiss-check encode FOLDER CODEC | kmeans FOLDER CLUSTERS | exact FOLDER K | \
    search FOLDER CODEC LISTS PROBES K";

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [command, folder, rest @ ..] = arguments.as_slice() else { return Err(USAGE.into()) };
    let (device, folder) = (&Device::auto(), Path::new(folder));
    let open = |name: &str| VectorFile::open(folder.join(name));
    let found = match (command.as_str(), rest) {
        ("encode", [codec]) => return encode(folder, codec.parse()?),
        ("kmeans", [clusters]) => {
            let model =
                KMeans::train(device, open("base.npy")?.vectors(), &KMeansParams::new(clusters.parse()?))?;
            return Ok(write_npy(folder.join("centroids.npy"), model.centroids())?);
        }
        ("exact", [k]) => {
            let (base, queries) = (open("base.npy")?, open("queries.npy")?);
            exact::search(device, base.vectors(), queries.vectors(), k.parse()?, &exact::SearchParams::new())?
        }
        ("search", [codec, lists, probes, k]) => {
            let params = IndexParams::new().codec(codec.parse()?).lists(lists.parse()?);
            let index = Index::build(device, open("base.npy")?.vectors(), &params)?;
            index.search(
                open("queries.npy")?.vectors(),
                k.parse()?,
                &SearchParams::new().probes(probes.parse()?),
            )?
        }
        _ => return Err(USAGE.into()),
    };
    write_npy(folder.join("ids.npy"), &found.ids)?;
    Ok(write_npy(folder.join("distances.npy"), &found.distances)?)
}

/// The numbers in a file, if there is one.
fn numbers(path: &Path) -> Outcome<Option<Vec<f32>>> {
    if !path.exists() {
        return Ok(None);
    }
    Ok(Some(VectorFile::open(path)?.vectors().downcast().ok_or("the numbers are not f32")?.to_vec()?))
}

fn encode(folder: &Path, codec: Codec) -> Outcome<()> {
    let rows = VectorFile::open(folder.join("rows.npy"))?;
    let parameters = numbers(&folder.join("parameters.npy"))?.unwrap_or_default();
    let (dim, rotation) = (rows.vectors().dim(), numbers(&folder.join("rotation.npy"))?);
    let quantizer =
        Quantizer::from_parameters(&Device::auto(), codec, dim, &parameters, rotation.as_deref())?;
    let codes = quantizer.encode(rows.vectors())?;
    write_npy(folder.join("codes.npy"), &codes)?;
    Ok(write_npy(folder.join("decoded.npy"), &quantizer.decode(&codes)?)?)
}
