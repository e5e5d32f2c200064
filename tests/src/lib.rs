//! Fixtures for Portero's end-to-end tests and benchmarks.
