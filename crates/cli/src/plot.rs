//! The plot of recall against speed.

use std::path::Path;

use indicatif::HumanCount;
use plotters::prelude::*;
use warpnear_core::{Error, Result};
use warpnear_store::internal::Draft;

/// Told apart by most people with a colour-vision deficiency too.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];
const FONT: &str = "sans-serif";

/// One measured search.
pub struct Point {
    pub effort: usize,
    pub oversample: Option<f64>,
    pub recall: f64,
    /// Queries a second.
    pub speed: f64,
}

/// Draws a line for each run of `points` with one oversampling, and marks the best point and the target.
pub fn plot(path: &Path, title: &str, points: &[Point], best: &Point, target: f64) -> Result<()> {
    let mut svg = String::new();
    draw(&mut svg, title, points, best, target)
        .map_err(|error| Error::InvalidInput(format!("cannot draw the plot: {error}")))?;
    let mut draft = Draft::new(path)?;
    draft.write(svg.as_bytes())?;
    draft.publish()
}

/// Round numbers between these two. A logarithmic axis by itself has only powers of ten, and so may have none.
fn ticks(low: f64, high: f64) -> Vec<f64> {
    let steps: &[f64] =
        if high < 30.0 * low { &[1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0] } else { &[1.0, 2.0, 5.0] };
    let decades = (low.log10().floor() as i32..=high.log10().floor() as i32).map(|power| 10f64.powi(power));
    decades
        .flat_map(|decade| steps.iter().map(move |step| step * decade))
        .filter(|tick| (low..=high).contains(tick))
        .collect()
}

fn draw(
    svg: &mut String,
    title: &str,
    points: &[Point],
    best: &Point,
    target: f64,
) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let least_recall = points.iter().map(|point| point.recall).fold(target, f64::min);
    let margin = (1.0 - least_recall).max(0.01) / 25.0;
    let speeds = || points.iter().map(|point| point.speed);
    let (slowest, quickest) =
        (speeds().fold(best.speed, f64::min) / 1.5, speeds().fold(best.speed, f64::max) * 1.5);
    let area = SVGBackend::with_string(svg, (900, 560)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(title, (FONT, 24))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(90)
        .build_cartesian_2d(
            least_recall - margin..1.0 + margin,
            (slowest..quickest).log_scale().with_key_points(ticks(slowest, quickest)),
        )?;
    chart
        .configure_mesh()
        .x_desc("Recall")
        .y_desc("Queries a second")
        .x_label_formatter(&|recall| format!("{recall:.3}"))
        .y_label_formatter(&|&speed| HumanCount(speed.round() as u64).to_string())
        .label_style((FONT, 16))
        .max_light_lines(0)
        .draw()?;
    let key =
        |colour: RGBColor| move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
    let place = |point: &Point| (point.recall, point.speed);
    for (line, &colour) in points.chunk_by(|a, b| a.oversample == b.oversample).zip(COLOURS.iter().cycle()) {
        let name = line[0].oversample.map_or("not refined".into(), |factor| format!("oversample {factor}"));
        let series = LineSeries::new(line.iter().map(place), colour.stroke_width(2));
        chart.draw_series(series)?.label(name).legend(key(colour));
        chart.draw_series(line.iter().map(|point| {
            let effort = Text::new(point.effort.to_string(), (6, -16), (FONT, 14).into_font().color(&colour));
            EmptyElement::at(place(point)) + Circle::new((0, 0), 3, colour.filled()) + effort
        }))?;
    }
    chart
        .draw_series(LineSeries::new([(target, slowest), (target, quickest)], BLACK))?
        .label("target")
        .legend(key(BLACK));
    chart.draw_series([Circle::new(place(best), 8, BLACK.stroke_width(2))])?;
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerLeft).label_font((FONT, 16)).background_style(WHITE).draw()?;
    area.present()
}
