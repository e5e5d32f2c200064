//! A ledger's files, and their lines in either direction.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::record::Link;
use crate::{Place, Result, failed};

/// Far above any record, and a bound on what a wrong file can make a reader hold.
const LONGEST_LINE: u64 = 1 << 28;

/// The `*.jsonl` files of a folder, oldest first. A folder that is not there has none.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(failed("list", dir))?,
    };
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = paths.map_err(failed("list", dir))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    Ok(paths)
}

pub fn numbered(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:08}.jsonl"))
}

/// The number of a file that the writer made; it leaves any other alone.
pub fn number(path: &Path) -> Option<u64> {
    let number = path.file_stem()?.to_str()?.parse().ok()?;
    (numbered(path.parent()?, number) == path).then_some(number)
}

pub fn first_link(path: &Path) -> Option<Link> {
    let mut line = Vec::new();
    BufReader::new(File::open(path).ok()?.take(LONGEST_LINE)).read_until(b'\n', &mut line).ok()?;
    Link::of(&line)
}

pub fn last_link(path: &Path) -> Result<Option<Link>> {
    let mut lines = Backward::open(path)?;
    while let Some(line) = lines.previous()? {
        if let Some(link) = Link::of(&line) {
            return Ok(Some(link));
        }
    }
    Ok(None)
}

/// One ledger's lines, across its files.
pub struct Forward {
    /// Where later files may appear.
    dir: Option<PathBuf>,
    queue: VecDeque<PathBuf>,
    file: Option<BufReader<File>>,
    /// The length of the last line, if it had no newline.
    unended: usize,
    pub place: Place,
    pub line: Vec<u8>,
}

impl Forward {
    fn new(dir: Option<PathBuf>, files: Vec<PathBuf>) -> Self {
        let place = Place { file: dir.as_ref().or(files.first()).cloned().unwrap_or_default(), line: 0 };
        Self { dir, queue: files.into(), file: None, unended: 0, place, line: Vec::new() }
    }

    pub fn folder(dir: &Path) -> Result<Self> {
        Ok(Self::new(Some(dir.to_owned()), list(dir)?))
    }

    /// One for each folder among `paths`, and one for each ledger that the files belong to.
    pub fn each_ledger(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let (mut ledgers, mut known, mut seen) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            let metadata = fs::metadata(path).map_err(failed("read", path))?;
            let real = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
            if seen.contains(&real) {
                continue;
            }
            seen.push(real);
            if metadata.is_dir() {
                let ledger = Self::folder(path)?;
                if ledger.queue.is_empty() {
                    return Err(failed("read", path)(io::Error::other("the folder has no *.jsonl file")));
                }
                ledgers.push(ledger);
            // A pipe can be read only once, so it gets no first look.
            } else if let Some(link) = metadata.is_file().then(|| first_link(path)).flatten() {
                known.push((link.ledger, link.seq, path.clone()));
            } else {
                ledgers.push(Self::new(None, vec![path.clone()]));
            }
        }
        known.sort();
        for files in known.chunk_by(|a, b| a.0 == b.0) {
            ledgers.push(Self::new(None, files.iter().map(|file| file.2.clone()).collect()));
        }
        Ok(ledgers)
    }

    /// Reads the next line, without its newline, into `self.line`. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            if let Some(file) = &mut self.file {
                let read = file.take(LONGEST_LINE).read_until(b'\n', &mut self.line);
                let length = read.map_err(failed("read", &self.place.file))?;
                if length as u64 == LONGEST_LINE {
                    return Err(failed("read", &self.place.file)(io::Error::other("a line has no end")));
                }
                if length > 0 {
                    self.place.line += 1;
                    self.unended = if self.line.pop_if(|last| *last == b'\n').is_some() { 0 } else { length };
                    return Ok(true);
                }
            }
            let Some(path) = self.queue.pop_front() else { return Ok(false) };
            match File::open(&path) {
                // Retention took it since the folder was listed.
                Err(error) if error.kind() == ErrorKind::NotFound && self.dir.is_some() => {}
                file => {
                    self.file = Some(BufReader::with_capacity(1 << 17, file.map_err(failed("read", &path))?));
                    (self.place, self.unended) = (Place { file: path, line: 0 }, 0);
                }
            }
        }
    }

    /// Whether the line is the ledger's last, and lacks its newline.
    pub fn is_unended(&self) -> bool {
        self.unended > 0 && self.queue.is_empty()
    }

    /// Takes an unended line as whole, so that [`Self::resume`] does not repeat it.
    pub fn accept(&mut self) {
        self.unended = 0;
    }

    /// After the end: prepares to read what has been written since, and an unended line anew.
    pub fn resume(&mut self) -> Result<()> {
        if let Some(file) = &mut self.file
            && self.unended > 0
            && file.seek(io::SeekFrom::Current(-(self.unended as i64))).is_ok()
        {
            self.place.line -= 1;
            self.unended = 0;
        }
        if let Some(dir) = &self.dir {
            let is_later = |path: &PathBuf| match (number(path), number(&self.place.file)) {
                (Some(later), Some(current)) => later > current,
                _ => *path > self.place.file,
            };
            self.queue = list(dir)?.into_iter().filter(is_later).collect();
        }
        Ok(())
    }
}

/// One file's lines, from the last to the first.
pub struct Backward<'a> {
    path: &'a Path,
    file: File,
    /// Where `buffer` starts in the file.
    start: u64,
    buffer: Vec<u8>,
}

impl<'a> Backward<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = File::open(path).map_err(failed("read", path))?;
        let start = file.metadata().map_err(failed("read", path))?.len();
        Ok(Self { path, file, start, buffer: Vec::new() })
    }

    /// The line before the one last returned, with its newline if it has one.
    pub fn previous(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let before_own_newline = &self.buffer[..self.buffer.len().saturating_sub(1)];
            if let Some(newline) = memchr::memrchr(b'\n', before_own_newline) {
                return Ok(Some(self.buffer.split_off(newline + 1)));
            }
            if self.start == 0 {
                return Ok(Some(std::mem::take(&mut self.buffer)).filter(|line| !line.is_empty()));
            }
            // Doubling keeps a long line linear.
            let step = self.start.min(self.buffer.len().max(1 << 15) as u64);
            self.start -= step;
            let mut earlier = vec![0; step as usize];
            self.file.read_exact_at(&mut earlier, self.start).map_err(failed("read", self.path))?;
            earlier.append(&mut self.buffer);
            self.buffer = earlier;
        }
    }
}
