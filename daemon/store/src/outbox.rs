//! Feeds the ledger. A record that belongs to a commit waits here until the ledger has it on the disk.

use std::sync::atomic::Ordering;

use portero_ledger::Entry;
use portero_tree::lock;
use rusqlite::Connection;

use crate::database::{execute, parse, text};
use crate::{Result, Store};

const UNSENT: &str = "SELECT data, number FROM outbox
                      WHERE number > coalesce((SELECT max(number) FROM sent), 0) ORDER BY number";

pub(crate) fn add(connection: &Connection, entry: &str) -> Result<()> {
    execute(connection, "INSERT INTO outbox (data) VALUES (?)", [entry]).map(drop)
}

impl Store {
    /// Appends to the ledger, after whatever waits in the outbox.
    pub fn record(&self, entry: &Entry) -> Result<()> {
        if self.has_unsent.load(Ordering::SeqCst) {
            self.send_outbox()?;
        }
        Ok(self.ledger.append(entry).map(drop)?)
    }

    /// For after a commit, which stands whether or not the ledger can be written now.
    pub fn send_outbox_or_warn(&self) {
        self.send_outbox().unwrap_or_else(|error| tracing::warn!("a record waits for the ledger: {error}"));
    }

    fn send_outbox(&self) -> Result<()> {
        let _sending = lock(&self.sending);
        // After a failure or a crash, the ledger may have a record that is not marked as sent.
        let is_unsure = self.has_unsent.swap(false, Ordering::SeqCst);
        let sent = self.send_each(is_unsure);
        self.has_unsent.store(sent.is_err(), Ordering::SeqCst);
        sent
    }

    fn send_each(&self, is_unsure: bool) -> Result<()> {
        for (entry, number) in
            self.database.rows(UNSENT, [], |row| Ok((text(row)?, row.get::<_, i64>(1)?)))?
        {
            let sent_as = match parse::<Entry>(&entry) {
                Ok(entry) if !(is_unsure && self.is_in_ledger(&entry)?) => self.ledger.append(&entry)?,
                _ => self.ledger.last_number(),
            };
            self.database.execute("INSERT INTO sent VALUES (?, ?)", (number, sent_as.cast_signed()))?;
        }
        Ok(())
    }

    fn is_in_ledger(&self, wanted: &Entry) -> Result<bool> {
        let key = |entry: &Entry| (entry.event, entry.id.clone(), entry.grant.clone(), entry.landing.clone());
        let mut found = false;
        self.ledger.recent(|entry| found |= key(&entry) == key(wanted))?;
        Ok(found)
    }

    /// Sends what a crash kept from the ledger, and what a power cut took out of it again.
    pub(crate) fn reconcile_outbox(&self) -> Result<()> {
        let last = self.ledger.last_number().cast_signed();
        self.write_with_reserve(|connection| {
            execute(connection, "DELETE FROM sent WHERE sent_as > ?", [last])
        })?;
        self.send_outbox_or_warn();
        Ok(())
    }

    /// Flushes the ledger, and forgets the records that are now safe in it.
    pub(crate) fn trim_outbox(&self) -> Result<()> {
        self.send_outbox()?;
        let last =
            self.database.rows("SELECT max(number) FROM sent", [], |row| row.get::<_, Option<i64>>(0))?;
        let [Some(last)] = last[..] else { return Ok(()) };
        self.ledger.flush()?;
        let _sending = lock(&self.sending);
        self.database.write(|connection| {
            execute(connection, "DELETE FROM outbox WHERE number <= ?", [last])?;
            execute(connection, "DELETE FROM sent WHERE number <= ?", [last]).map(drop)
        })
    }
}
