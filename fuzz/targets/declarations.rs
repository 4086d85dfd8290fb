//! A conf string on one line, then a declarations file.
#![no_main]

use allocconf::{Declarations, Environment, Sources, internals};
use allocconf_fuzz::{assert_printable, assert_sound, split_heading};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((conf_string, file)) = split_heading(input) else {
        return;
    };
    let Some(text) = internals::decode(file) else {
        return;
    };
    let read = |text: &str| Declarations::new().toml_text("flags.toml", text).registry();
    let registry = match read(&text) {
        Ok(registry) => registry,
        Err(errors) => {
            assert!(errors.iter().all(|error| error.location().is_some()));
            return assert_sound(&errors);
        }
    };
    let written = registry.to_declarations();
    assert_eq!(read(&written).unwrap().to_declarations(), written);
    assert_printable(&registry.help());
    registry.json_schema();

    let names = registry.groups().iter().filter_map(|it| it.conf_variable());
    let environment: Environment = names.map(|name| (name, conf_string)).collect();
    match registry.resolve(&Sources::new().environment(environment)) {
        Ok(snapshot) => assert_sound(snapshot.warnings()),
        Err(errors) => assert_sound(&errors),
    }
});
