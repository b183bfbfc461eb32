/* The whole C ABI of pyops (C99).
 *
 * Every operator takes the same four steps:
 *   create  name and attributes                      -> pyops_operator
 *   infer   input shapes and dtypes                  -> output shapes and dtypes (optional)
 *   plan    the same, with strides and a device      -> pyops_plan
 *   run     plan, data pointers, workspace, stream   -> results
 *
 * A function that can fail returns a pyops_status and leaves its message in pyops_last_error().
 * Operators and plans are immutable, so any number of threads may share them.
 *
 * "The registry" below lists what there is, and "Extensions" adds kernels and operators to it.
 */
#ifndef PYOPS_H_
#define PYOPS_H_

#include <stdint.h>

#define PYOPS_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

#define PYOPS_ABI_VERSION 1
#define PYOPS_MAX_RANK 8
#define PYOPS_MAX_SPATIAL_AXES 3
#define PYOPS_WORKSPACE_ALIGNMENT 16 /* as malloc gives */
#define PYOPS_MAX_OPERANDS 16        /* results of an operator, or entries of a signature */

/* ---- Errors and versions ---- */

typedef int32_t pyops_status;
enum {
  PYOPS_OK = 0,
  PYOPS_ERROR_TYPE = 1,        /* a dtype or kind of attribute that the operator doesn't take */
  PYOPS_ERROR_VALUE = 2,       /* a bad shape, value or pointer */
  PYOPS_ERROR_INDEX = 3,       /* an index outside its plane or window */
  PYOPS_ERROR_MEMORY = 4,      /* out of host or device memory */
  PYOPS_ERROR_DEVICE = 5,      /* no such GPU, or a CUDA failure */
  PYOPS_ERROR_UNSUPPORTED = 6, /* the call is valid, but the kernels tried declined it */
  PYOPS_ERROR_INTERNAL = 7,
  PYOPS_ERROR_OVERFLOW = 8 /* with `narrow`, an int64 that no int32 holds */
};

/* The message of this thread's last failure. Valid until its next one. */
PYOPS_API const char* pyops_last_error(void);
/* The PYOPS_ABI_VERSION that the library was built with. */
PYOPS_API int32_t pyops_abi_version(void);
PYOPS_API const char* pyops_version(void);

/* ---- Tensors ---- */

typedef int32_t pyops_dtype;
enum {
  PYOPS_BOOL = 0, /* one byte; any value but 0 is true */
  PYOPS_INT8 = 1,
  PYOPS_INT16 = 2,
  PYOPS_INT32 = 3,
  PYOPS_INT64 = 4,
  PYOPS_UINT8 = 5,
  PYOPS_UINT16 = 6,
  PYOPS_UINT32 = 7,
  PYOPS_UINT64 = 8,
  PYOPS_FLOAT16 = 9,
  PYOPS_BFLOAT16 = 10,
  PYOPS_FLOAT32 = 11,
  PYOPS_FLOAT64 = 12,
  PYOPS_COMPLEX64 = 13,
  PYOPS_COMPLEX128 = 14
};

/* Describes an array, without its address. Elements are in native byte order. */
typedef struct pyops_tensor {
  pyops_dtype dtype;
  int32_t rank;
  int64_t shape[PYOPS_MAX_RANK];
  int64_t strides[PYOPS_MAX_RANK]; /* in bytes; an input's may be zero, anyone's negative */
  int64_t unaligned; /* non-zero if the address may not be a multiple of the element size */
} pyops_tensor;

/* The GPUs are 0, 1, ... as CUDA counts them. */
typedef int32_t pyops_device;
enum { PYOPS_CPU = -1 };

/* ---- Create ---- */

typedef int32_t pyops_attribute_kind;
enum {
  PYOPS_ATTRIBUTE_INT = 0,   /* ints[0]; also a flag, as 0 or 1 */
  PYOPS_ATTRIBUTE_INTS = 1,  /* ints[0 .. count) */
  PYOPS_ATTRIBUTE_PAIRS = 2, /* `count` (before, after) pairs: ints[0 .. 2 * count) */
  PYOPS_ATTRIBUTE_TEXT = 3,  /* text */
  PYOPS_ATTRIBUTE_FLOAT = 4  /* real; an int will do in its place */
};

/* Names and defaults are those of the Python function's arguments. Every operator also takes the
 * flag `narrow`: int64 inputs and outputs become int32 where no kernel takes them as they are. */
typedef struct pyops_attribute {
  const char* name;
  pyops_attribute_kind kind;
  int32_t count;
  const int64_t* ints;
  const char* text;
  double real;
} pyops_attribute;

typedef struct pyops_operator pyops_operator;

/* Keeps no pointer to its arguments. */
PYOPS_API pyops_status pyops_operator_create(const char* name, const pyops_attribute* attributes,
                                             int32_t attribute_count, pyops_operator** op);
/* Accepts NULL. */
PYOPS_API void pyops_operator_destroy(pyops_operator* op);

/* ---- Infer ---- */

/* Output j of an axis reads the inputs j * stride - before + t * dilation, for t in [0, size).
 * Defaults and padding words are resolved. For a block move, size and stride are the block.
 * Adaptive windows that follow no such rule have size 0. */
typedef struct pyops_window {
  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t before; /* padding or crops */
  int64_t after;
} pyops_window;

typedef struct pyops_geometry {
  int32_t first_axis; /* the spatial axes are adjacent, and start here */
  int32_t axis_count; /* 0 for an operator that has none */
  pyops_window windows[PYOPS_MAX_SPATIAL_AXES];
} pyops_geometry;

typedef struct pyops_inference {
  int32_t output_count;
  pyops_geometry geometry;
  pyops_tensor outputs[PYOPS_MAX_OPERANDS]; /* in C order */
} pyops_inference;

/* Reads only the dtypes and shapes of the inputs, and touches no device. */
PYOPS_API pyops_status pyops_infer(const pyops_operator* op, const pyops_tensor* inputs,
                                   int32_t input_count, pyops_inference* inference);

/* ---- Plan ---- */

typedef struct pyops_request {
  const pyops_tensor* inputs;
  int32_t input_count;
  int32_t output_count;        /* 0 lets the plan choose dense strides for the outputs */
  const pyops_tensor* outputs; /* else the caller's own, which must not overlap themselves */
  const char* kernel;          /* NULL for the first kernel that accepts, else only this one */
  pyops_device device;
} pyops_request;

typedef struct pyops_plan pyops_plan;

/* The pointers belong to the plan. */
typedef struct pyops_plan_info {
  const char* kernel;
  const pyops_tensor* outputs;
  int64_t workspace_bytes;
  int32_t output_count;
  int32_t uses_status_word; /* non-zero if a run can record a bad index or an overflow */
  const int32_t* aliases;   /* per output, as in pyops_signature */
} pyops_plan_info;

/* The plan holds no data pointer and outlives the operator. */
PYOPS_API pyops_status pyops_plan_create(const pyops_operator* op, const pyops_request* request,
                                         pyops_plan** plan);
PYOPS_API pyops_status pyops_plan_describe(const pyops_plan* plan, pyops_plan_info* info);
/* Accepts NULL. GPU work that is already queued is unaffected. */
PYOPS_API void pyops_plan_destroy(pyops_plan* plan);
/* One line for each kernel that declined this plan, and one for the chosen. It is the plan's. */
PYOPS_API const char* pyops_plan_reasons(const pyops_plan* plan);
/* Asks all the operator's kernels, and gives a line for each: chosen, or why not.
 * The text is valid until this thread's next call of this function. */
PYOPS_API pyops_status pyops_explain(const pyops_operator* op, const pyops_request* request,
                                     const char** text);

/* ---- Run ---- */

typedef struct pyops_context {
  void* workspace; /* on the plan's device, and aligned; one run may use it at a time */
  int64_t workspace_bytes;
  void* stream;          /* GPU: a cudaStream_t; NULL is the legacy default stream */
  uint64_t* status_word; /* GPU: where to record a bad index; NULL skips it unrecorded */
  int64_t threads;       /* CPU: at most this many; 1 is the caller alone; 0 is the default */
  uint64_t seed;         /* sampling: used unless the plan has a seed array among its inputs */
} pyops_context;

/* `data` holds the address of element [0, ..., 0] of each input, then of each output. An output
 * that is an alias has its input's address; otherwise outputs overlap no other operand. A NULL
 * context is one of zeros.
 *
 * On a GPU this only queues work: it never allocates or waits, so a CUDA graph can capture it, and
 * it leaves the current device as it was. On the CPU a bad index is PYOPS_ERROR_INDEX at once. */
PYOPS_API pyops_status pyops_run(const pyops_plan* plan, void* const* data,
                                 const pyops_context* context);

/* If a kernel has recorded a fault in the word, clears it and gives PYOPS_ERROR_INDEX or
 * PYOPS_ERROR_OVERFLOW, with a message that names the operator. Doesn't wait. */
PYOPS_API pyops_status pyops_status_word_check(uint64_t* word);

/* ---- The registry ---- */

#define PYOPS_ANY_DTYPE (-1)
#define PYOPS_ALIAS_OF(input) ((input) + 1)

/* Dtypes that a kernel takes and gives. */
typedef struct pyops_signature {
  int32_t input_count;
  int32_t output_count;
  int32_t repeats; /* non-zero: the inputs repeat cyclically to any number, as do the outputs */
  pyops_dtype inputs[PYOPS_MAX_OPERANDS];
  pyops_dtype outputs[PYOPS_MAX_OPERANDS];
  /* Per output: 0, or PYOPS_ALIAS_OF(i) if it is input i, written in place. Doesn't repeat. */
  int32_t aliases[PYOPS_MAX_OPERANDS];
} pyops_signature;

typedef struct pyops_kernel_info {
  const char* name; /* "operator.device.variant" */
  const pyops_signature* signatures;
  int32_t signature_count;
  int32_t on_gpu;
  int32_t priority; /* higher ones are tried first */
  int32_t least_compute_capability;
} pyops_kernel_info;

/* A listing writes up to `capacity` entries, and sets `count` to how many there are. What the
 * entries point to lives as long as the library. */
PYOPS_API pyops_status pyops_list_operators(const char** names, int32_t capacity, int32_t* count);
/* In the order tried, the CPU's first. */
PYOPS_API pyops_status pyops_list_kernels(const char* operator_name, pyops_kernel_info* kernels,
                                          int32_t capacity, int32_t* count);
/* 0 for an unknown name or NULL. */
PYOPS_API int32_t pyops_is_registered(const char* operator_name);
PYOPS_API int32_t pyops_is_built_in(const char* operator_name);
/* Whether some kernel for this kind of device takes these input dtypes. Touches no device. */
PYOPS_API pyops_status pyops_supports(const char* operator_name, const pyops_dtype* input_dtypes,
                                      int32_t input_count, int32_t on_gpu, int32_t* supported);
/* The address of a counter that grows whenever the registry has changed. A plan keeps its kernel
 * for good, so a cache of plans reads this before it plans, and makes it part of its keys. */
PYOPS_API const volatile uint64_t* pyops_registry_version(void);
/* For each new plan, `log` is called on the planning thread with pyops_plan_reasons' text. NULL
 * stops that; a call under way may still reach the logger before. */
PYOPS_API pyops_status pyops_set_logger(void (*log)(void* user, const char* text), void* user);

/* ---- Extensions ----
 *
 * A callback returns PYOPS_OK, or another status with a sentence in `message`, and both reach the
 * caller. Any number of threads may be in it at once. Pointers that it is given are good until it
 * returns, but a job lasts until its `release`. */

typedef struct pyops_message {
  char text[1024];
} pyops_message;

/* What an operator is asked to do. */
typedef struct pyops_job {
  void* user; /* of the kernel or operator that is called */
  /* Of a registered operator: all that it declares, in that order. Else those that were given. */
  const pyops_attribute* attributes;
  const pyops_tensor* inputs;
  const pyops_tensor* outputs;
  int32_t attribute_count;
  int32_t input_count;
  int32_t output_count;
  pyops_device device;
  pyops_geometry geometry;
  void* state; /* `prepare` may set these two */
  int64_t workspace_bytes;
} pyops_job;

/* One run of a job. */
typedef struct pyops_call {
  void* const* data; /* inputs, then outputs, each aligned to its element */
  void* workspace;
  void* stream;    /* on a GPU, which is the current one: queue the work here, and don't wait */
  int64_t threads; /* on the CPU: use at most this many */
  uint64_t seed;
  /* To report the bad index i, where |i| < 2^47, store `bad_index + i` here, unless it is NULL. */
  uint64_t* status_word;
  uint64_t bad_index;
} pyops_call;

typedef int32_t pyops_layout;
enum {
  PYOPS_LAYOUT_C = 0,      /* dense in C order; the plan copies any operand that isn't */
  PYOPS_LAYOUT_STRIDED = 1 /* as the caller has them, if strides are multiples of the element */
};

typedef struct pyops_kernel_definition {
  const char* operator_name;
  const char* variant; /* letters, digits and underscores */
  const pyops_signature* signatures;
  int32_t signature_count;
  int32_t on_gpu;
  /* The tuned kernels have 0, and of equals the newest is tried first. The reference stays last. */
  int32_t priority;
  int32_t least_compute_capability; /* 80 for 8.0 */
  pyops_layout layout;
  int32_t reports_bad_indices;
  /* Once for each plan; may be NULL. PYOPS_ERROR_UNSUPPORTED declines, with the reason. */
  pyops_status (*prepare)(pyops_job* job, pyops_message* message);
  /* Not called if every output is empty. */
  pyops_status (*run)(const pyops_job* job, const pyops_call* call, pyops_message* message);
  /* Once for each job that `prepare` accepted, when its plan is gone; may be NULL. */
  void (*release)(void* state);
  void* user;
} pyops_kernel_definition;

typedef struct pyops_operator_definition {
  const char* name; /* letters, digits and underscores */
  /* Names, kinds and defaults. A FLOAT also takes an int, and INTS a bare int as one entry. */
  const pyops_attribute* attributes;
  int32_t attribute_count;
  int32_t required_attributes; /* the first so many have no default */
  /* The shape rule: from the job's attributes and its inputs' dtypes and shapes, sets
   * `output_count`, and each output's dtype, rank and shape. Some signature takes the inputs. */
  pyops_status (*infer)(const pyops_job* job, pyops_inference* inference, pyops_message* message);
  void* user;
} pyops_operator_definition;

typedef struct pyops_extension {
  int32_t abi_version; /* PYOPS_ABI_VERSION; any other is refused before the rest is read */
  int32_t operator_count;
  int32_t kernel_count;
  const pyops_operator_definition* operators;
  const pyops_kernel_definition* kernels; /* of those operators, or of existing ones */
} pyops_extension;

/* Adds all of it or none, while other threads may plan and run. Keeps only the callbacks and the
 * `user` pointers, which must stay good until the process ends. */
PYOPS_API pyops_status pyops_register(const pyops_extension* extension);
/* Removes a registered kernel, or a registered operator with its kernels. Plans keep working. */
PYOPS_API pyops_status pyops_unregister(const char* name);

/* A plug-in is a shared library that defines this function. It needn't link to pyops. */
PYOPS_API const pyops_extension* pyops_plugin(void);
/* Loads a plug-in for good and registers it, unless all that it holds is registered already. A
 * file that has been built again is a new plug-in. */
PYOPS_API pyops_status pyops_load_plugin(const char* path);

/* ---- The CPU ---- */

/* "avx512", "avx2" or "baseline". */
PYOPS_API const char* pyops_simd_level(void);
/* The process-wide default; it starts as OpenMP's. */
PYOPS_API pyops_status pyops_set_num_threads(int64_t threads);
PYOPS_API int32_t pyops_get_num_threads(void);

/* ---- GPUs, for callers with no CUDA runtime of their own ---- */

typedef struct pyops_gpu_info {
  char name[256];
  int64_t memory_bytes;
  int32_t compute_capability; /* 90 for 9.0 */
} pyops_gpu_info;

/* With no usable GPU, gives PYOPS_ERROR_DEVICE and the reason. */
PYOPS_API pyops_status pyops_gpu_count(int32_t* count);
PYOPS_API pyops_status pyops_gpu_describe(pyops_device device, pyops_gpu_info* info);
/* Allocation and release are ordered on the stream. */
PYOPS_API pyops_status pyops_gpu_allocate(pyops_device device, int64_t bytes, void* stream,
                                          void** memory);
PYOPS_API pyops_status pyops_gpu_free(pyops_device device, void* memory, void* stream);
/* Copies between host and GPU memory, either way, on the stream, and waits for it. */
PYOPS_API pyops_status pyops_gpu_copy(pyops_device device, void* destination, const void* source,
                                      int64_t bytes, void* stream);
/* Later work on `waiter` starts after the work now queued on `producer`. Does nothing while
 * `waiter` is being captured and `producer` is no part of that capture: a graph can't depend on
 * work outside it. */
PYOPS_API pyops_status pyops_gpu_stream_wait(pyops_device device, void* waiter, void* producer);
PYOPS_API pyops_status pyops_gpu_is_capturing(pyops_device device, void* stream,
                                              int32_t* capturing);
/* Waits for all work on the GPU. */
PYOPS_API pyops_status pyops_gpu_synchronize(pyops_device device);
/* Zeroed words that the host and every GPU can reach. They last until the process ends, since a
 * captured graph may write to one at any time. */
PYOPS_API pyops_status pyops_status_words_create(pyops_device device, int32_t count,
                                                 uint64_t** words);

#ifdef __cplusplus
}
#endif

#endif /* PYOPS_H_ */
