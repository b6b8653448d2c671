//! The engine through which Delta Kernel reads the log.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use delta_kernel::object_store::local::LocalFileSystem;
use delta_kernel::{Engine, KernelResult};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use samekey_core::{Error, Result};

/// An engine to which `folder` is `file:///`. Given the folder in a URL, it would decode a `%` in it twice.
pub(crate) fn engine_in(folder: &Path) -> Result<Arc<dyn Engine>> {
    let files = LocalFileSystem::new_with_prefix(folder).map_err(|error| Error::io("read", folder)(error.into()))?;
    let builder = DefaultEngineBuilder::new(Arc::new(files.with_fsync(true)));
    Ok(Arc::new(builder.with_task_executor(Arc::new(OnThisThread)).build()))
}

/// Local files need no runtime, and handing each read to other threads was half the time of a small load.
struct OnThisThread;

impl TaskExecutor for OnThisThread {
    type Guard<'a> = ();

    fn block_on<T: Future>(&self, task: T) -> T::Output {
        pollster::block_on(task)
    }

    fn spawn<F: Future<Output = ()>>(&self, task: F) {
        pollster::block_on(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> Pin<Box<dyn Future<Output = KernelResult<R>> + Send + '_>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Box::pin(async { Ok(task()) })
    }

    fn enter(&self) {}
}
