//! Finds, vets and reloads Portero's policy files.
