//! The forms that CI systems read: Markdown and JUnit XML.

use super::sections::{self, Block};
use super::{Report, escape_xml, printable};
use crate::verdict::Verdict;

/// The conclusion comes first, since that is what a reader of a CI run is after.
pub fn markdown(report: &Report) -> String {
    let mut blocks = sections::of(report);
    let concluding = sections::conclusion(report).len().min(blocks.len());
    blocks.rotate_right(concluding);
    blocks[..concluding].reverse();
    let block = |block: &Block| match block {
        Block::Lines(lines) => lines.iter().map(|line| escape_markdown(line) + "\n\n").collect(),
        Block::Table(caption, table) => {
            let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
            let rows = table.rows().into_iter();
            let mut lines =
                Vec::from_iter(rows.map(|row| line(row.map(escape_markdown).collect())));
            let rule = |is_left| if is_left { "---".into() } else { "---:".into() };
            lines.insert(1, line(table.alignment().map(rule).collect()));
            let caption = (!caption.is_empty()).then(|| escape_markdown(caption) + ":\n\n");
            caption.unwrap_or_default() + &lines.concat() + "\n"
        }
    };
    "## Performance\n\n".to_owned() + &String::from_iter(blocks.iter().map(block))
}

fn escape_markdown(text: &str) -> String {
    let escape = |c: char| "\\`*_[]<>|&#~$@!".contains(c).then_some('\\').into_iter().chain([c]);
    let text = String::from_iter(printable(text).chars().flat_map(escape));
    // An address would become a link by itself.
    text.replace("://", "\\://").replace("www.", "www\\.")
}

/// A case for each finding. One that is too noisy to say is an error, and not a failure.
pub fn junit(Report { findings, results, interrupted, .. }: &Report) -> String {
    let count = |verdict| findings.iter().filter(|it| it.verdict == verdict).count();
    let mut cases = String::new();
    for finding in findings {
        let [test, server, rule, measured] =
            [&finding.test, &finding.server, &finding.rule, &finding.measured]
                .map(|it| escape_xml(it));
        let outcome = match finding.verdict {
            Verdict::Pass => format!("<system-out>{measured}</system-out>"),
            Verdict::TooNoisy => format!(r#"<error message="too noisy to say: {measured}"/>"#),
            Verdict::Fail => format!(r#"<failure message="measured {measured}"/>"#),
        };
        cases += &format!(
            "    <testcase classname=\"{test} on {server}\" name=\"{rule}\">{outcome}</testcase>\n"
        );
    }
    if *interrupted {
        cases += "    <testcase classname=\"run\" name=\"it ends\"><error message=\"interrupted\"/></testcase>\n";
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
         <testsuite name=\"minium-loadgen\" tests=\"{}\" failures=\"{}\" errors=\"{}\" time=\"{:.3}\">\n\
         {cases}  </testsuite>\n</testsuites>\n",
        findings.len() + usize::from(*interrupted),
        count(Verdict::Fail),
        count(Verdict::TooNoisy) + usize::from(*interrupted),
        results.iter().map(|row| row.seconds).sum::<f64>(),
    )
}
