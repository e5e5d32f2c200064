//! Portero's hash-chained audit log.
