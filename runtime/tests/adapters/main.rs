//! The same tests for every runtime and disk back end.

/// Makes a test of each `fn name<R: Runtime>(Backend)` for each combination.
macro_rules! on_every_combination {
    ($($test:ident),+ $(,)?) => {
        on_every_combination!(tokio_threads: gantry_runtime_tokio::Tokio, Threads; $($test),+);
        on_every_combination!(smol_threads: gantry_runtime_smol::Smol, Threads; $($test),+);
        #[cfg(target_os = "linux")]
        on_every_combination!(tokio_uring: gantry_runtime_tokio::Tokio, Uring; $($test),+);
        #[cfg(target_os = "linux")]
        on_every_combination!(smol_uring: gantry_runtime_smol::Smol, Uring; $($test),+);
        #[cfg(target_os = "linux")]
        on_every_combination!(glommio: gantry_runtime_glommio::Glommio, Uring; $($test),+);
    };
    ($name:ident: $runtime:ty, $backend:ident; $($test:ident),+) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$test::<$runtime>(gantry_runtime::disk::Backend::$backend);
            })+
        }
    };
}

mod disk;
mod driver;
mod peer;

/// A directory on a real disk: the system's temporary one is often in memory, without direct I/O.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
