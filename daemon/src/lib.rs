//! Portero's service: grants, views, the secrets index and landing.
