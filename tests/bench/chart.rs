//! The ratios that have a target, as an SVG bar chart.

use crate::table::Table;

const LABELS: f64 = 480.0;
const PIXELS_PER_UNIT: f64 = 100.0;
const WIDEST: f64 = 4.0;

pub fn draw(table: &Table) -> String {
    let x = |ratio: f64| LABELS + ratio.min(WIDEST) * PIXELS_PER_UNIT;
    let (mut body, mut y) = (String::new(), 30);
    for (row, [ratio, low, high], target) in
        table.rows.iter().filter_map(|row| Some((row, row.ratio?, row.target?)))
    {
        let label = row.work.replace('`', "").replace('&', "&amp;").replace('<', "&lt;");
        let colour = if row.is_met { "#4c9f70" } else { "#d1603d" };
        body += &format!(
            "<g transform='translate(0 {y})'><text x='{}' y='12' text-anchor='end'>{label}</text>\
             <rect x='{LABELS}' width='{:.0}' height='16' fill='{colour}'/>\
             <path d='M{:.0} 8H{:.0}' stroke='#333'/><path d='M{:.0} -1v18' stroke='#000' stroke-width='2'/>\
             <text x='{:.0}' y='12'>{ratio:.2} x</text></g>\n",
            LABELS - 8.0,
            x(ratio) - LABELS,
            x(low),
            x(high),
            x(target),
            x(ratio.max(high).max(target)) + 6.0,
        );
        y += 22;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{y}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n<text x='8' y='16'>Portero's time over that of what it is \
         compared with. Thin line: quartiles. Upright mark: target.</text>\n{body}</svg>\n",
        x(WIDEST) + 60.0
    )
}
