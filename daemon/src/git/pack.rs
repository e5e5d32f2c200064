//! Reads a pack's table of contents, and writes a pack again without some of its objects.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::Bundle;
use gix_pack::data::entry::Header;
use gix_pack::index::Entry;

use super::{Objects, failed};

pub(super) struct Pack(Bundle);

impl Pack {
    pub fn open(index: &Path, objects: &Objects) -> io::Result<Self> {
        Bundle::at(index, objects.hash)
            .map(Self)
            .map_err(|error| failed(format_args!("{}: {error}", index.display())))
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        self.0.index.lookup(id).is_some()
    }

    /// In the pack's order, in which a delta follows its base.
    fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = self.0.index.iter().collect();
        entries.sort_unstable_by_key(|entry| entry.pack_offset);
        entries
    }

    /// Its commits and trees, found without inflating anything.
    pub fn commits_and_trees(&self, objects: &Objects) -> io::Result<Vec<(ObjectId, Kind)>> {
        let entries = self.entries();
        let mut kinds: Vec<Option<Kind>> = Vec::with_capacity(entries.len());
        for entry in &entries {
            let stored = self.0.pack.entry(entry.pack_offset).map_err(failed)?;
            let base =
                base_offset(&stored).and_then(|at| entries.binary_search_by_key(&at, |e| e.pack_offset).ok());
            let kind = stored.header.as_kind().or_else(|| *kinds.get(base?)?);
            kinds.push(kind.or_else(|| objects.kind(&entry.oid)));
        }
        let all = entries.iter().zip(kinds).filter_map(|(entry, kind)| Some((entry.oid, kind?)));
        Ok(all.filter(|(_, kind)| matches!(kind, Kind::Commit | Kind::Tree)).collect())
    }

    /// Writes the pack without the blobs `dropped`, and `index` beside it. Entries are copied as they are
    /// compressed, except that a delta against a dropped blob is stored whole.
    pub fn write_without(
        &self,
        dropped: &BTreeSet<ObjectId>,
        objects: &Objects,
        index: &Path,
    ) -> io::Result<()> {
        let (entries, pack) = (self.entries(), &self.0.pack);
        let count = entries.iter().filter(|entry| !dropped.contains(&entry.oid)).count() as u32;
        let mut out = Checksummed::create(&index.with_extension("pack"), objects)?;
        out.write(&[b"PACK".as_slice(), &2u32.to_be_bytes(), &count.to_be_bytes()].concat())?;
        let (mut moved, mut written) = (HashMap::new(), Vec::with_capacity(entries.len()));
        let ends = entries.iter().skip(1).map(|next| next.pack_offset).chain([pack.pack_end() as u64]);
        for (entry, end) in entries.iter().zip(ends).filter(|(entry, _)| !dropped.contains(&entry.oid)) {
            let (stored, start) = (pack.entry(entry.pack_offset).map_err(failed)?, out.size);
            let header = match stored.header {
                Header::OfsDelta { .. } => base_offset(&stored)
                    .and_then(|base| moved.get(&base))
                    .map(|base| Header::OfsDelta { base_distance: start - base }),
                Header::RefDelta { base_id } if dropped.contains(&base_id) => None,
                other => Some(other),
            };
            let damaged = || failed(format_args!("the object {} is damaged", entry.oid));
            let (mut head, mut body) = (Vec::new(), &[][..]);
            if let Some(header) = header {
                header.write_to(stored.decompressed_size, &mut head)?;
                body = pack.entry_slice(stored.data_offset..end).ok_or_else(damaged)?;
            } else {
                let content = objects.read(&entry.oid).ok_or_else(damaged)?;
                Header::Blob.write_to(content.len() as u64, &mut head)?;
                head.extend(compress(&content)?);
            }
            let mut crc = crc32fast::Hasher::new();
            [&head, body].into_iter().try_for_each(|bytes| out.write(bytes).map(|()| crc.update(bytes)))?;
            moved.insert(entry.pack_offset, start);
            written.push((entry.oid, crc.finalize(), start));
        }
        write_index(written, out.finish()?, Checksummed::create(index, objects)?)
    }
}

fn base_offset(stored: &gix_pack::data::Entry) -> Option<u64> {
    let Header::OfsDelta { base_distance } = stored.header else { return None };
    stored.checked_base_pack_offset(base_distance)
}

pub(super) fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = gix_zlib::stream::deflate::Write::new(Vec::new(), Default::default());
    stream.write_all(bytes).and_then(|()| stream.flush()).map(|()| stream.into_inner())
}

/// Version 2. gix writes an index only by inflating every object again.
fn write_index(
    mut entries: Vec<(ObjectId, u32, u64)>,
    pack: ObjectId,
    mut out: Checksummed,
) -> io::Result<()> {
    const LARGE: u32 = 1 << 31;
    entries.sort_unstable();
    out.write(b"\xfftOc\0\0\0\x02")?;
    for byte in 0..=u8::MAX {
        out.write(&(entries.partition_point(|(id, ..)| id.first_byte() <= byte) as u32).to_be_bytes())?;
    }
    entries.iter().try_for_each(|(id, ..)| out.write(id.as_bytes()))?;
    entries.iter().try_for_each(|(_, crc, _)| out.write(&crc.to_be_bytes()))?;
    let mut large = Vec::new();
    for &(.., offset) in &entries {
        let small = u32::try_from(offset).ok().filter(|offset| *offset < LARGE);
        out.write(&small.unwrap_or(LARGE | large.len() as u32).to_be_bytes())?;
        large.extend(small.is_none().then_some(offset));
    }
    large.iter().try_for_each(|offset| out.write(&offset.to_be_bytes()))?;
    out.write(pack.as_bytes()).and_then(|()| out.finish()).map(drop)
}

/// A file that ends with the hash of what precedes it.
struct Checksummed {
    file: gix_hash::io::Write<BufWriter<File>>,
    size: u64,
}

impl Checksummed {
    fn create(path: &Path, objects: &Objects) -> io::Result<Self> {
        Ok(Self {
            file: gix_hash::io::Write::new(BufWriter::new(File::create(path)?), objects.hash),
            size: 0,
        })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    fn finish(mut self) -> io::Result<ObjectId> {
        let checksum = self.file.hash.try_finalize().map_err(failed)?;
        self.file.inner.write_all(checksum.as_bytes())?;
        self.file.inner.into_inner()?.sync_data().map(|()| checksum)
    }
}
