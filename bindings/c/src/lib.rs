//! The C interface of allocconf.
