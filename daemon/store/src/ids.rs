//! Ids of requests and grants, which are never used twice, even across a crash.

use std::fmt;
use std::sync::Mutex;

use portero_tree::lock;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Result, Store};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) i64);

        impl $name {
            pub fn parse(text: &str) -> Option<Self> {
                let id = Self(text.strip_prefix($prefix)?.parse().ok()?);
                (id.0 > 0 && id.to_string() == text).then_some(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not an id"))
            }
        }

        impl ToSql for $name {
            fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
                self.0.to_sql(assign)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_i64().map(Self)
            }
        }
    };
}

id!(
    /// `r-41`. An operation has the id of the request that it landed.
    RequestId, "r-"
);
id!(
    /// `g-7`.
    GrantId, "g-"
);

const RESERVED_AT_ONCE: i64 = 100;
pub(crate) const RESERVE: &str =
    "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT DO UPDATE SET reserved = max(reserved, ?2)";

pub struct Counter {
    name: &'static str,
    /// The numbers that the database counts as used, and that have not been given out.
    spare: std::ops::Range<i64>,
}

impl Counter {
    pub fn new(name: &'static str) -> Self {
        Self { name, spare: 0..0 }
    }
}

impl Store {
    pub fn next_request(&self) -> Result<RequestId> {
        self.next_number(&self.request_numbers).map(RequestId)
    }

    pub fn next_grant(&self) -> Result<GrantId> {
        self.next_number(&self.grant_numbers).map(GrantId)
    }

    fn next_number(&self, counter: &Mutex<Counter>) -> Result<i64> {
        let mut counter = lock(counter);
        loop {
            if let Some(number) = counter.spare.next() {
                return Ok(number);
            }
            let used = self.counter(counter.name)?;
            self.skip_numbers(counter.name, used + RESERVED_AT_ONCE)?;
            counter.spare = used + 1..used + 1 + RESERVED_AT_ONCE;
        }
    }

    pub(crate) fn counter(&self, name: &str) -> Result<i64> {
        let read = "SELECT reserved FROM counters WHERE name = ?";
        Ok(self.database.rows(read, [name], |row| row.get(0))?.pop().unwrap_or(0))
    }

    /// No number up to `last` is given out from now on.
    pub(crate) fn skip_numbers(&self, counter: &str, last: i64) -> Result<()> {
        self.database.execute(RESERVE, (counter, last)).map(drop)
    }

    /// For when the counters are lost: the ledger knows the latest ids.
    pub(crate) fn skip_numbers_in_ledger(&self) -> Result<()> {
        let (mut request, mut grant) = (None, None);
        self.ledger.recent(|entry| {
            request = request.max(entry.id.as_deref().and_then(RequestId::parse));
            grant = grant.max(entry.grant.as_deref().and_then(GrantId::parse));
        })?;
        self.skip_numbers("requests", request.map_or(0, |id| id.0))?;
        self.skip_numbers(crate::lost::FORGOTTEN, grant.map_or(0, |id| id.0))?;
        self.skip_numbers("grants", grant.map_or(0, |id| id.0))
    }

    /// Gives back the spare numbers, so that the next daemon goes on without a gap.
    pub(crate) fn return_numbers(&self) -> Result<()> {
        for counter in [&self.request_numbers, &self.grant_numbers] {
            let mut counter = lock(counter);
            if let Some(first) = std::mem::take(&mut counter.spare).next() {
                self.database
                    .execute("UPDATE counters SET reserved = ? WHERE name = ?", (first - 1, counter.name))?;
            }
        }
        Ok(())
    }
}
