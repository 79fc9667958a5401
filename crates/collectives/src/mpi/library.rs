//! Loading, starting and ending an MPI library, and the differences between the two families of them.
#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr;

use libloading::os::unix::{Library as SharedObject, RTLD_GLOBAL, RTLD_NOW};
use rankwise_schema::{DType, ReduceOp};

use crate::{Error, Result};

/// The same in both families.
pub(super) const UNDEFINED: c_int = -32766;
const THREAD_SINGLE: c_int = 0;
const THREAD_MULTIPLE: c_int = 3;

/// A communicator, type, operator or request: a pointer in Open MPI and an `int` in MPICH.
///
/// One word serves for both, because on little-endian Linux an `int` argument takes a whole
/// register or stack slot, and an `int` written through a pointer lands in a word's low half.
/// Arrays of handles would differ, so we pass none.
pub(super) type Handle = usize;
const _: () = assert!(cfg!(target_endian = "little"));

/// Larger than either family's `MPI_Status`.
pub(super) type Status = [u64; 8];

type In = *const u8;
type Out = *mut u8;
type Counts = *const c_int;
type CopyHook = extern "C" fn(Handle, c_int, usize, usize, usize, &mut c_int) -> c_int;
/// What MPI calls when it deletes an attribute of a communicator.
type DeleteHook = extern "C" fn(Handle, c_int, usize, usize) -> c_int;
/// What the C library calls with the exit status.
type ExitHook = extern "C" fn(c_int, *mut c_void);

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)+) => {
        /// The C functions that we call. Each returns 0 or an error code.
        pub(super) struct Functions {
            $(pub(super) $field: unsafe extern "C" fn($($argument),*) -> c_int,)+
        }

        impl Functions {
            fn of(object: &SharedObject) -> Result<Self, String> {
                // SAFETY: each type is that of the function's prototype.
                Ok(Self { $($field: *unsafe { object.get($symbol) }.map_err(|_| lacks($symbol))?,)+ })
            }
        }
    };
}

functions! {
    get_library_version = "MPI_Get_library_version"(*mut c_char, &mut c_int);
    initialized = "MPI_Initialized"(&mut c_int);
    init_thread = "MPI_Init_thread"(*mut c_int, *mut c_void, c_int, &mut c_int);
    query_thread = "MPI_Query_thread"(&mut c_int);
    finalized = "MPI_Finalized"(&mut c_int);
    finalize = "MPI_Finalize"();
    abort = "MPI_Abort"(Handle, c_int);
    error_class = "MPI_Error_class"(c_int, &mut c_int);
    error_string = "MPI_Error_string"(c_int, *mut c_char, &mut c_int);
    comm_rank = "MPI_Comm_rank"(Handle, &mut c_int);
    comm_size = "MPI_Comm_size"(Handle, &mut c_int);
    comm_split = "MPI_Comm_split"(Handle, c_int, c_int, &mut Handle);
    comm_free = "MPI_Comm_free"(&mut Handle);
    comm_set_errhandler = "MPI_Comm_set_errhandler"(Handle, Handle);
    comm_create_keyval = "MPI_Comm_create_keyval"(CopyHook, DeleteHook, &mut c_int, usize);
    comm_set_attr = "MPI_Comm_set_attr"(Handle, c_int, usize);
    barrier = "MPI_Barrier"(Handle);
    ibarrier = "MPI_Ibarrier"(Handle, &mut Handle);
    bcast = "MPI_Bcast"(Out, c_int, Handle, c_int, Handle);
    allreduce = "MPI_Allreduce"(In, Out, c_int, Handle, Handle, Handle);
    reduce = "MPI_Reduce"(In, Out, c_int, Handle, Handle, c_int, Handle);
    reduce_scatter_block = "MPI_Reduce_scatter_block"(In, Out, c_int, Handle, Handle, Handle);
    reduce_scatter = "MPI_Reduce_scatter"(In, Out, Counts, Handle, Handle, Handle);
    allgather = "MPI_Allgather"(In, c_int, Handle, Out, c_int, Handle, Handle);
    allgatherv = "MPI_Allgatherv"(In, c_int, Handle, Out, Counts, Counts, Handle, Handle);
    gather = "MPI_Gather"(In, c_int, Handle, Out, c_int, Handle, c_int, Handle);
    gatherv = "MPI_Gatherv"(In, c_int, Handle, Out, Counts, Counts, Handle, c_int, Handle);
    scatter = "MPI_Scatter"(In, c_int, Handle, Out, c_int, Handle, c_int, Handle);
    scatterv = "MPI_Scatterv"(In, Counts, Counts, Handle, Out, c_int, Handle, c_int, Handle);
    alltoall = "MPI_Alltoall"(In, c_int, Handle, Out, c_int, Handle, Handle);
    alltoallv = "MPI_Alltoallv"(In, Counts, Counts, Handle, Out, Counts, Counts, Handle, Handle);
    isend = "MPI_Isend"(In, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    irecv = "MPI_Irecv"(Out, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    iprobe = "MPI_Iprobe"(c_int, c_int, Handle, &mut c_int, &mut Status);
    test = "MPI_Test"(&mut Handle, &mut c_int, &mut Status);
    cancel = "MPI_Cancel"(&mut Handle);
    get_count = "MPI_Get_count"(&Status, Handle, &mut c_int);
    // glibc's `atexit` with the exit status. Looked up here so that other C libraries still link.
    on_exit = "on_exit"(ExitHook, *mut c_void);
}

/// MPI's name for each type, as Open MPI's symbol and as MPICH's number.
const TYPES: [(DType, &str, Handle); 10] = [
    (DType::Float32, "ompi_mpi_float", 0x4c00_040a),
    (DType::Float64, "ompi_mpi_double", 0x4c00_080b),
    (DType::Int8, "ompi_mpi_int8_t", 0x4c00_0137),
    (DType::Int16, "ompi_mpi_int16_t", 0x4c00_0238),
    (DType::Int32, "ompi_mpi_int32_t", 0x4c00_0439),
    (DType::Int64, "ompi_mpi_int64_t", 0x4c00_083a),
    (DType::UInt8, "ompi_mpi_uint8_t", 0x4c00_013b),
    (DType::UInt16, "ompi_mpi_uint16_t", 0x4c00_023c),
    (DType::UInt32, "ompi_mpi_uint32_t", 0x4c00_043d),
    (DType::UInt64, "ompi_mpi_uint64_t", 0x4c00_083e),
];

const OPERATORS: [(ReduceOp, &str, Handle); 7] = [
    (ReduceOp::Sum, "ompi_mpi_op_sum", 0x5800_0003),
    (ReduceOp::Prod, "ompi_mpi_op_prod", 0x5800_0004),
    (ReduceOp::Min, "ompi_mpi_op_min", 0x5800_0002),
    (ReduceOp::Max, "ompi_mpi_op_max", 0x5800_0001),
    (ReduceOp::BAnd, "ompi_mpi_op_band", 0x5800_0006),
    (ReduceOp::BOr, "ompi_mpi_op_bor", 0x5800_0008),
    (ReduceOp::BXor, "ompi_mpi_op_bxor", 0x5800_000a),
];

/// Libraries of one family have one binary interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    OpenMpi,
    /// With Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
}

/// A loaded MPI library. It is never unloaded, since it leaves threads and exit handlers behind.
pub(super) struct Library {
    pub(super) path: PathBuf,
    pub(super) family: Family,
    /// Such as `Open MPI v4.1.4`.
    pub(super) name: String,
    pub(super) call: Functions,
    pub(super) world: Handle,
    /// `MPI_COMM_SELF`.
    own: Handle,
    pub(super) byte: Handle,
    pub(super) errors_return: Handle,
    pub(super) any_source: c_int,
    /// The class of the error for a message that is longer than its receive.
    pub(super) truncated: c_int,
    in_place: usize,
    /// Indexed by `DType` and by `ReduceOp`.
    types: [Option<Handle>; DType::ALL.len()],
    operators: [Option<Handle>; ReduceOp::ALL.len()],
}

impl Library {
    pub(super) fn load(path: PathBuf) -> Result<Self, String> {
        // SAFETY: loading runs the library's initialisers, which its user chose to trust. Open MPI's
        // plugins need its symbols to be global.
        let object = unsafe { SharedObject::open(Some(&path), RTLD_NOW | RTLD_GLOBAL) };
        let object = object.map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        })?;
        let object = &*Box::leak(Box::new(object));
        Self::of(object, path.clone()).map_err(|cause| format!("{} {cause}", path.display()))
    }

    fn of(object: &SharedObject, path: PathBuf) -> Result<Self, String> {
        let call = Functions::of(object)?;
        let address = |symbol: &str| {
            // SAFETY: only the symbol's address is used.
            let found = unsafe { object.get::<*const c_void>(symbol) };
            found.map(|found| found.into_raw().expose_provenance()).map_err(|_| lacks(symbol))
        };
        let family = match (address("ompi_mpi_comm_world"), address("MPIR_Dup_fn")) {
            (Ok(_), _) => Family::OpenMpi,
            (_, Ok(_)) => Family::Mpich,
            _ => return Err("has neither Open MPI's binary interface nor MPICH's".to_owned()),
        };
        let handle = |symbol, number| match family {
            Family::OpenMpi => address(symbol),
            Family::Mpich => Ok(number),
        };
        let mut types = [None; DType::ALL.len()];
        for (dtype, symbol, number) in TYPES {
            types[dtype as usize] = Some(handle(symbol, number)?);
        }
        let mut operators = [None; ReduceOp::ALL.len()];
        for (op, symbol, number) in OPERATORS {
            operators[op as usize] = Some(handle(symbol, number)?);
        }
        let (in_place, any_source, truncated) = match family {
            Family::OpenMpi => (1, -1, 15),
            Family::Mpich => (usize::MAX, -2, 14),
        };
        // SAFETY: the buffer is as long as `text` promises, and this may be called before `MPI_Init`.
        let version = text(|buffer, length| unsafe { (call.get_library_version)(buffer, length) });
        Ok(Self {
            path,
            family,
            name: short_name(&version),
            world: handle("ompi_mpi_comm_world", 0x4400_0000)?,
            own: handle("ompi_mpi_comm_self", 0x4400_0001)?,
            byte: handle("ompi_mpi_byte", 0x4c00_010d)?,
            errors_return: handle("ompi_mpi_errors_return", 0x5400_0001)?,
            call,
            any_source,
            truncated,
            in_place,
            types,
            operators,
        })
    }

    /// Starts MPI, and returns the number of ranks and whether all threads may call it. A program
    /// that started MPI itself also ends it, and keeps its error handler.
    pub(super) fn start(&self, needs_threads: bool, at_exit: ExitHook) -> Result<(usize, bool)> {
        let (call, mut was_started, mut level, mut size) = (&self.call, 0, 0, 0);
        // SAFETY: MPI is initialised once, before the calls that need it, and takes null arguments.
        unsafe {
            self.check((call.initialized)(&mut was_started))?;
            if was_started == 0 {
                let wish = if needs_threads { THREAD_MULTIPLE } else { THREAD_SINGLE };
                self.check((call.init_thread)(ptr::null_mut(), ptr::null_mut(), wish, &mut level))?;
                self.check((call.comm_set_errhandler)(self.world, self.errors_return))?;
                (call.on_exit)(at_exit, ptr::null_mut());
            }
            self.check((call.query_thread)(&mut level))?;
            self.check((call.comm_size)(self.world, &mut size))?;
        }
        Ok((size as usize, level == THREAD_MULTIPLE))
    }

    /// Has `MPI_Finalize` call `hook` before it does anything else, whoever calls that.
    pub(super) fn before_finalize(&self, hook: DeleteHook) -> Result<()> {
        extern "C" fn never(
            _: Handle,
            _: c_int,
            _: usize,
            _: usize,
            _: usize,
            copy: &mut c_int,
        ) -> c_int {
            *copy = 0;
            0
        }
        let mut key = 0;
        // SAFETY: the hooks have the standard's prototypes, and read no pointer but the flag.
        unsafe {
            self.check((self.call.comm_create_keyval)(never, hook, &mut key, 0))?;
            self.check((self.call.comm_set_attr)(self.own, key, 0))
        }
    }

    /// Lets the library move whatever it has queued.
    pub(super) fn advance(&self) {
        // SAFETY: the communicator is valid, and a probe receives nothing.
        unsafe { (self.call.iprobe)(0, 0, self.own, &mut 0, &mut [0; _]) };
    }

    /// Waits for all ranks to call this too, for as long as `pause` returns `true`.
    pub(super) fn meet_all(&self, mut pause: impl FnMut() -> bool) -> bool {
        let (mut request, mut have_met) = (0, 0);
        // SAFETY: the world is valid, and the request is the barrier's.
        unsafe {
            let mut code = (self.call.ibarrier)(self.world, &mut request);
            while have_met == 0 && code == 0 && pause() {
                code = (self.call.test)(&mut request, &mut have_met, &mut [0; _]);
            }
        }
        have_met != 0
    }

    pub(super) fn is_finalized(&self) -> bool {
        let mut is_finalized = 0;
        // SAFETY: it may be called at any time, from any thread.
        unsafe { (self.call.finalized)(&mut is_finalized) };
        is_finalized != 0
    }

    pub(super) fn finalize(&self) {
        // SAFETY: it takes no arguments, and the library refuses any later call.
        unsafe { (self.call.finalize)() };
    }

    /// Ends every rank of the job.
    pub(super) fn abort_job(&self) -> ! {
        // SAFETY: the world is valid, and nothing relies on MPI's state afterwards.
        unsafe { (self.call.abort)(self.world, 1) };
        std::process::abort()
    }

    #[inline]
    pub(super) fn in_place(&self) -> *const u8 {
        ptr::without_provenance(self.in_place)
    }

    /// MPI's type and operator of these names, if it has both.
    #[inline]
    pub(super) fn handles(&self, dtype: DType, op: ReduceOp) -> Option<(Handle, Handle)> {
        self.types[dtype as usize].zip(self.operators[op as usize])
    }

    /// Turns the code that one of the library's functions returned into a result.
    #[inline]
    pub(super) fn check(&self, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(code)) }
    }

    #[cold]
    fn error(&self, code: c_int) -> Error {
        // SAFETY: the buffer is as long as `text` promises.
        let text = text(|buffer, length| unsafe { (self.call.error_string)(code, buffer, length) });
        Error::Mpi(format!("{} reports: {text}", self.name))
    }
}

fn lacks(symbol: &str) -> String {
    format!("lacks {symbol}")
}

/// What `write` puts in a buffer that is longer than any of MPI's strings.
fn text(write: impl FnOnce(*mut c_char, &mut c_int) -> c_int) -> String {
    let mut buffer = vec![0u8; 8192 + 1];
    write(buffer.as_mut_ptr().cast(), &mut 0);
    CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned()
}

/// The start of a version text, which goes on for pages.
fn short_name(version: &str) -> String {
    let start = version.split([',', '\n']).next().unwrap_or_default();
    start.split_whitespace().filter(|&word| word != "Version:").collect::<Vec<_>>().join(" ")
}
