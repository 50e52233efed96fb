//! Time and memory against the size of the fleet, as an SVG file.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;

use crate::fleet::Figures;
use crate::measure::Sample;

type Series = (&'static str, fn(&Figures) -> &Sample);

const PANELS: [(&str, [Series; 2]); 2] = [
    ("Seconds", [("all back after a restart", |it| &it.restart_seconds), ("all torn down", |it| &it.teardown_seconds)]),
    ("Controller's memory, MB", [("peak", |it| &it.peak_megabytes), ("idle", |it| &it.idle_megabytes)]),
];
const COLOURS: [RGBColor; 2] = [RGBColor(213, 94, 0), RGBColor(0, 114, 178)];
const FONT: (&str, u32) = ("sans-serif", 15);

pub(crate) fn draw(file: &Path, all: &[Figures]) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(file, (880, 340)).into_drawing_area();
    page.fill(&WHITE)?;
    let most_nodes = all.iter().map(|it| it.nodes).max().unwrap_or(1);
    for (area, (title, series)) in page.split_evenly((1, 2)).iter().zip(PANELS) {
        let top = all.iter().flat_map(|it| series.map(|(_, of)| of(it).median())).fold(0.0, f64::max);
        let mut chart = ChartBuilder::on(area)
            .caption(title, (FONT.0, 18))
            .margin(10)
            .margin_right(25)
            .x_label_area_size(45)
            .y_label_area_size(45)
            .build_cartesian_2d(0..most_nodes, 0.0..top * 1.15)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("nodes").x_labels(6).y_labels(8).y_label_formatter(&|value| format!("{value}"));
        mesh.light_line_style(TRANSPARENT).label_style(FONT).draw()?;
        for ((name, of), colour) in series.into_iter().zip(COLOURS) {
            let points = all.iter().map(|it| (it.nodes, of(it).median()));
            chart
                .draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
        }
        chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?;
    }
    Ok(page.present()?)
}
