// The call of a kernel, for arguments like those of an earlier call. In Python this would cost half as much
// again as a GPU's driver takes for the launch. Anything unusual goes to Kernel.__call__, which also explains it.

struct Object;

extern "C" {
Object* PyObject_Type(Object*);
Object* PyObject_GetAttr(Object*, Object*);
Object* PyObject_CallNoArgs(Object*);
Object* PyObject_CallOneArg(Object*, Object*);
Object* PyObject_Call(Object*, Object*, Object*);
Object* PyMethod_New(Object*, Object*);
Object* PyDict_GetItem(Object*, Object*);
Object* PyObject_CallFunctionObjArgs(Object*, ...);
long PyList_Size(Object*);
long PyDict_Size(Object*);
Object* PyTuple_New(long);
Object* PyTuple_Pack(long, ...);
Object* PyTuple_GetItem(Object*, long);
int PyTuple_SetItem(Object*, long, Object*);
long PyTuple_Size(Object*);
int PyDict_Contains(Object*, Object*);
Object* PyLong_FromLong(long);
long PyLong_AsLongAndOverflow(Object*, int*);
double PyFloat_AsDouble(Object*);
Object* PyBytes_FromStringAndSize(const char*, long);
char* PyBytes_AsString(Object*);
long PyBytes_Size(Object*);
Object* PyMarshal_WriteObjectToString(Object*, int);
Object* PyErr_Occurred();
int PyErr_ExceptionMatches(Object*);
void PyErr_Clear();
void PyErr_Fetch(Object**, Object**, Object**);
void PyErr_Restore(Object*, Object*, Object*);
void Py_IncRef(Object*);
void Py_DecRef(Object*);
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
}

// Filled in by call_cache.py.
struct Shared {
    Object *general_call, *observed_call, *open_recordings, *observers;
    Object *cache_miss, *none, *int_type, *float_type, *texture_type;
    Object* extents[3];  // the keywords threads, groups and group_size
    Object *cached_calls, *tag, *address, *size;  // names of attributes
};

Shared __mt_shared;

enum Kind : long { array, integer, real, other, texture };

// One for each parameter. `helper` has an array's or a texture's accepted tags as its keys, or else packs the
// argument. For a texture, `low` says whether the kernel may read it, and `high` whether it may write it.
struct Step {
    Kind kind;
    long offset, size, low, high;
    Object* helper;
};

struct CachedCall {
    Object* blank;  // the launch, with the arguments yet to be filled in
    Object* launch;
    long (*native_launch)(const char*);
    Object* on_status;
    Object *acquire, *release;  // or None
    long count;
    Step steps[];
};

class Owned {
    Object* object;

public:
    Owned(Object* object) : object(object) {}
    Owned(const Owned&) = delete;
    ~Owned() { Py_DecRef(object); }
    operator Object*() const { return object; }
};

static Object* shared_reference(Object* object) {
    Py_IncRef(object);
    return object;
}

static bool is_exactly(Object* object, Object* type) { return Owned(PyObject_Type(object)) == type; }

// As `grid_key` in call_cache.py. Null if there are other keywords.
static Object* grid_key(Object* keywords) {
    const long count = PyDict_Size(keywords);
    Object* threads = PyDict_GetItem(keywords, __mt_shared.extents[0]);
    const bool is_count = threads && is_exactly(threads, __mt_shared.int_type);
    auto is_none = [&](int i) { return PyDict_GetItem(keywords, __mt_shared.extents[i]) == __mt_shared.none; };
    if (is_count && (count == 1 || count == 1 + is_none(1) + is_none(2))) return shared_reference(threads);
    const Owned extents = PyTuple_New(3);
    long found = 0;
    for (int i = 0; extents && i < 3; i++) {
        Object* extent = PyDict_GetItem(keywords, __mt_shared.extents[i]);
        found += extent != nullptr;
        const bool is_texture = i == 0 && extent && is_exactly(extent, __mt_shared.texture_type);
        extent = is_texture ? PyObject_GetAttr(extent, __mt_shared.size)
                            : shared_reference(extent ? extent : __mt_shared.none);
        if (!extent) return nullptr;
        PyTuple_SetItem(extents, i, extent);
    }
    return found == count && extents ? PyMarshal_WriteObjectToString(extents, 2) : nullptr;
}

static bool place(const Step& step, Object* argument, char* launch) {
    char* target = launch + step.offset;
    int overflow;
    if (step.kind == array || step.kind == texture) {
        const Owned tag = PyObject_GetAttr(argument, __mt_shared.tag);
        if (!tag || PyDict_Contains(step.helper, tag) != 1) return false;
        const Owned address = PyObject_GetAttr(argument, __mt_shared.address);
        if (!address) return false;
        const long value = PyLong_AsLongAndOverflow(address, &overflow);
        __builtin_memcpy(target, &value, sizeof value);
        return true;
    }
    if (step.kind == integer && is_exactly(argument, __mt_shared.int_type)) {
        const long value = PyLong_AsLongAndOverflow(argument, &overflow);
        if (!overflow && value >= step.low && value <= step.high) {
            __builtin_memcpy(target, &value, step.size);
            return true;
        }
    }
    if (step.kind == real && is_exactly(argument, __mt_shared.float_type)) {
        const float value = PyFloat_AsDouble(argument);
        if (__builtin_isfinite(value)) {
            __builtin_memcpy(target, &value, sizeof value);
            return true;
        }
    }
    const Owned packed = PyObject_CallOneArg(step.helper, argument);
    if (!packed || PyBytes_Size(packed) != step.size) return false;
    __builtin_memcpy(target, PyBytes_AsString(packed), step.size);
    return true;
}

// As `check_sharing` in textures.py.
static bool clashes_with_earlier(const CachedCall& call, Object* arguments, long i) {
    const Step& step = call.steps[i];
    for (long j = 0; step.kind == texture && j < i; j++) {
        const Step& other = call.steps[j];
        const bool read_and_written = other.kind == texture && ((step.low && other.high) || (step.high && other.low));
        if (read_and_written && PyTuple_GetItem(arguments, i) == PyTuple_GetItem(arguments, j)) return true;
    }
    return false;
}

static Object* send_natively(const CachedCall& call, Object* launch) {
    const char* bytes = PyBytes_AsString(launch);
    void* thread = PyEval_SaveThread();
    const long status = call.native_launch(bytes);
    PyEval_RestoreThread(thread);
    if (!status) return shared_reference(__mt_shared.none);
    const Owned number = PyLong_FromLong(status);
    return PyObject_CallFunctionObjArgs(call.on_status, static_cast<Object*>(number), launch, nullptr);
}

static Object* send(const CachedCall& call, Object* launch) {
    if (!call.native_launch) return PyObject_CallOneArg(call.launch, launch);
    if (call.acquire == __mt_shared.none) return send_natively(call, launch);
    if (!Owned(PyObject_CallNoArgs(call.acquire))) return nullptr;
    Object *result = send_natively(call, launch), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_DecRef(PyObject_CallNoArgs(call.release));
    PyErr_Restore(type, error, traceback);
    return result;
}

// False if the call is not like an earlier one.
template <class Send>
static bool use_cached_call(Object* kernel, Object* arguments, Object* keywords, Send send) {
    if (!keywords || PyDict_Size(__mt_shared.open_recordings)) return false;
    const Owned key = grid_key(keywords);
    if (!key) return false;
    const Owned cached_calls = PyObject_GetAttr(kernel, __mt_shared.cached_calls);
    if (!cached_calls) return false;
    const Owned kept = shared_reference(PyDict_GetItem(cached_calls, key));  // the CachedCall's bytes, then what they point to
    if (!kept) return false;
    const CachedCall& call = *reinterpret_cast<const CachedCall*>(PyBytes_AsString(PyTuple_GetItem(kept, 0)));
    if (PyTuple_Size(arguments) != call.count) return false;
    const Owned launch = PyBytes_FromStringAndSize(PyBytes_AsString(call.blank), PyBytes_Size(call.blank));
    if (!launch) return false;
    char* bytes = PyBytes_AsString(launch);
    for (long i = 0; i < call.count; i++) {
        if (!place(call.steps[i], PyTuple_GetItem(arguments, i), bytes)) return false;
        if (clashes_with_earlier(call, arguments, i)) return false;
    }
    send(call, launch, key, kept);
    return true;
}

static bool has_real_error() {
    if (!PyErr_Occurred()) return false;
    if (!PyErr_ExceptionMatches(__mt_shared.cache_miss)) return true;
    PyErr_Clear();
    return false;
}

// For a profile, which sends the launch itself. Gives it with the grid's key and the cached call, or else None.
extern "C" Object* __mt_fill(Object* kernel, Object* arguments, Object* keywords) {
    Object* result;
    auto keep = [&](const CachedCall&, Object* launch, Object* key, Object* kept) { result = PyTuple_Pack(3, launch, key, kept); };
    if (use_cached_call(kernel, arguments, keywords, keep)) return result;
    return has_real_error() ? nullptr : shared_reference(__mt_shared.none);
}

extern "C" Object* __mt_call(Object* kernel, Object* arguments, Object* keywords) {
    if (PyList_Size(__mt_shared.observers)) {  // null keywords end the list early
        return PyObject_CallFunctionObjArgs(__mt_shared.observed_call, kernel, arguments, keywords, nullptr);
    }
    Object* result;
    auto send_now = [&](const CachedCall& call, Object* launch, Object*, Object*) { result = send(call, launch); };
    if (use_cached_call(kernel, arguments, keywords, send_now)) return result;
    if (has_real_error()) return nullptr;
    const Owned method = PyMethod_New(__mt_shared.general_call, kernel);
    return method ? PyObject_Call(method, arguments, keywords) : nullptr;
}
