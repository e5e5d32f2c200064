//! Namespaces, Landlock and seccomp for Portero's commands.
