//! The results, as rows with their targets.

use crate::timing::Samples;

#[derive(Default)]
pub struct Table {
    rows: Vec<Row>,
    pub notes: Vec<String>,
}

struct Row {
    work: String,
    figure: String,
    beside: String,
    /// The ratio of the medians, and the quartiles of the ratios of the pairs.
    ratio: Option<[f64; 3]>,
    /// The most that is allowed: of the ratio if there is one, else of the figure.
    target: Option<f64>,
    unit: &'static str,
    is_met: bool,
}

fn seconds(time: f64) -> String {
    match time {
        ..0.1 => format!("{:.2} ms", time * 1000.0),
        ..1.0 => format!("{:.0} ms", time * 1000.0),
        _ => format!("{time:.2} s"),
    }
}

impl Table {
    /// Portero's times beside those of `other`, measured in pairs.
    pub fn ratio(
        &mut self,
        work: &str,
        ours: &Samples,
        (other, theirs): (&str, &Samples),
        target: Option<f64>,
    ) {
        let pairs = Samples(ours.0.iter().zip(&theirs.0).map(|(ours, theirs)| ours / theirs).collect());
        let ratio = ours.median() / theirs.median();
        self.add(Row {
            work: work.into(),
            figure: seconds(ours.median()),
            beside: format!("{other}: {}", seconds(theirs.median())),
            ratio: Some([ratio, pairs.quantile(0.25), pairs.quantile(0.75)]),
            target,
            unit: "x",
            is_met: target.is_none_or(|most| ratio <= most),
        });
    }

    pub fn figure(&mut self, work: &str, value: f64, unit: &'static str, target: Option<f64>) {
        let figure = format!("{} {unit}", (value * 10.0).round() / 10.0);
        let is_met = target.is_none_or(|most| value <= most);
        self.add(Row { work: work.into(), figure, beside: String::new(), ratio: None, target, unit, is_met });
    }

    fn add(&mut self, row: Row) {
        eprint!("{}", row.markdown());
        self.rows.push(row);
    }

    pub fn markdown(&self) -> String {
        let rows: String = self.rows.iter().map(Row::markdown).collect();
        let notes: String = self.notes.iter().map(|note| format!("\n- {note}")).collect();
        format!(
            "| Work | Portero | Beside | Ratio (quartiles) | Target |\n|---|---|---|---|---|\n{rows}{notes}\n"
        )
    }
}

impl Row {
    fn markdown(&self) -> String {
        let ratio = self.ratio.map(|[ratio, low, high]| match low == high {
            true => format!("{ratio:.2} x"),
            false => format!("{ratio:.2} x ({low:.2} to {high:.2})"),
        });
        let verdict = if self.is_met { "met" } else { "**missed**" };
        let target = self.target.map(|most| format!("{most} {}: {verdict}", self.unit));
        let (ratio, target) = (ratio.unwrap_or_default(), target.unwrap_or_default());
        format!("| {} | {} | {} | {ratio} | {target} |\n", self.work, self.figure, self.beside)
    }
}
