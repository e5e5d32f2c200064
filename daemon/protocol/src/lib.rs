//! The versioned messages between Portero's client and its daemon.
