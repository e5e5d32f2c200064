//! `portero audit verify`.

use portero_ledger::{Chain, inert_json};
use portero_policy::visible;
use serde_json::json;

use super::Common;
use crate::failure::Failure;
use crate::output::{print, say};

const CAVEAT: &str = "Whoever can write the files can cut off the last records or rebuild the chain. \
Keep the head elsewhere, and check it with --head.\n";

pub fn parse_head(text: &str) -> Result<String, &'static str> {
    let is_hash = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| text.to_ascii_lowercase()).ok_or("a head is 64 hex digits")
}

pub fn run(common: &Common, kept_head: Option<&str>) -> Result<u8, Failure> {
    let chains = common.source.chains(kept_head)?;
    let lost_head = kept_head.is_some() && chains.iter().all(|chain| chain.kept_head.is_none());
    for chain in &chains {
        print(&if common.json { as_json(chain, lost_head) } else { as_text(chain, lost_head) })?;
    }
    let is_broken = lost_head || chains.iter().any(|chain| chain.fault.is_some());
    if lost_head {
        say("no record has that head: the ledger was cut short or rebuilt, or retention has passed it");
    } else if !is_broken && !common.json && kept_head.is_none() {
        print(CAVEAT)?;
    }
    Ok(is_broken.into())
}

fn as_text(chain: &Chain, lost_head: bool) -> String {
    let source = visible(&chain.source.to_string_lossy());
    let mut lines = vec![match &chain.fault {
        Some(fault) => format!("broken: {fault}"),
        None if lost_head => {
            format!("broken: the kept head is not among the {} records in {source}", chain.records)
        }
        None => format!("intact: {} records in {source}", chain.records),
    }];
    if chain.retired > 0 {
        lines.push(format!("retention: records up to {} were dropped, on the record", chain.retired));
    }
    lines.extend(chain.torn.iter().map(|place| {
        format!("torn: the last line, {place}, is incomplete, as a crash leaves it; the daemon mends it when it starts")
    }));
    lines.extend(chain.kept_head.map(|seq| format!("kept head: record {seq}")));
    if let (Some((seq, hash)), None) = (&chain.head, &chain.fault) {
        lines.push(format!("head: {hash} (record {seq})"));
    }
    lines.join("\n") + "\n"
}

fn as_json(chain: &Chain, lost_head: bool) -> String {
    let fault = chain.fault.as_ref().map(|fault| {
        json!({ "harm": fault.harm, "seq": fault.seq, "file": fault.place.file.to_string_lossy(), "line": fault.place.line })
    });
    let report = json!({
        "source": chain.source.to_string_lossy(),
        "intact": fault.is_none() && !lost_head,
        "records": chain.records,
        "retired": chain.retired,
        "head": chain.head.as_ref().map(|head| &head.1),
        "head_seq": chain.head.as_ref().map(|head| head.0),
        "kept_head_seq": chain.kept_head,
        "torn": chain.torn.is_some(),
        "fault": fault,
    });
    format!("{}\n", inert_json(&report.to_string()))
}
