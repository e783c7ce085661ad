// MARK: - Making the graph

static bool make_buffers(Graph *graph, id<MTLDevice> device, char **error) {
    for (const OwnBuffer *own = own_buffers; own->length; own++) {
        id<MTLBuffer> buffer = own->length > [device maxBufferLength]
            ? nil : [device newBufferWithLength:own->length options:MTLResourceStorageModeShared];
        if (!(graph->objects[own->object] = buffer))
            return fail(error, "there is no memory for a buffer of %lu bytes", (unsigned long)own->length);
        char *bytes = own->data_length ? (char *)[buffer contents] : NULL;
        for (NSUInteger at = own->start; at < own->end; at += own->data_length)
            memcpy(bytes + at, own->data, own->end - at < own->data_length ? own->end - at : own->data_length);
    }
    return true;
}

static id<MTLLibrary> compile(id<MTLDevice> device, NSError **problem) {
    MTLCompileOptions *options = [[MTLCompileOptions alloc] init];
    [options setLanguageVersion:MTLLanguageVersion3_1];
    if (__builtin_available(macOS 15.0, iOS 18.0, *)) [options setLanguageVersion:MTLLanguageVersion3_2];
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
    [options setFastMathEnabled:$is_fast];  // which sets both of the later switches
#pragma clang diagnostic pop
    id<MTLLibrary> library = [device newLibraryWithSource:[NSString stringWithUTF8String:source]
                                                  options:options error:problem];
    RELEASE(options);
    return library;
}

static bool make_pipelines(Graph *graph, id<MTLDevice> device, id<MTLLibrary> library, int number,
                           bool may_be_indirect, char **error) {
    const Kernel *kernel = &kernels[number];
    NSError *problem = nil;
    MTLFunctionConstantValues *values = [[MTLFunctionConstantValues alloc] init];
    for (NSUInteger i = 0; i < kernel->constant_count; i++) {
        const Constant *constant = &kernel->constants[i];
        _Alignas(32) char data[32];
        memcpy(data, constant->data, sizeof data);
        [values setConstantValue:data type:constant->type atIndex:constant->index];
    }
    id<MTLFunction> function = [library newFunctionWithName:[NSString stringWithUTF8String:kernel->name]
                                             constantValues:values error:&problem];
    RELEASE(values);
    if (!function) return fail(error, "the library has no kernel '%s': %s", kernel->name, reason(problem));

    MTLComputePipelineDescriptor *descriptor = [[MTLComputePipelineDescriptor alloc] init];
    [descriptor setComputeFunction:function];
    graph->direct[number] = [device newComputePipelineStateWithDescriptor:descriptor options:MTLPipelineOptionNone
                                                               reflection:NULL error:&problem];
    if (may_be_indirect && graph->direct[number]) {
        [descriptor setSupportIndirectCommandBuffers:YES];
        graph->indirect[number] = [device newComputePipelineStateWithDescriptor:descriptor options:MTLPipelineOptionNone
                                                                     reflection:NULL error:NULL];
    }
    RELEASE(descriptor);
    RELEASE(function);
    if (graph->indirect[number] && [graph->indirect[number] maxTotalThreadsPerThreadgroup] < kernel->largest_group)
        RELEASE(graph->indirect[number]);

    NSUInteger limit = graph->direct[number] ? [graph->direct[number] maxTotalThreadsPerThreadgroup] : 0;
    if (limit >= kernel->largest_group) return true;
    if (kernel->is_merged) {
        graph->is_merged = false;
        return true;
    }
    if (!limit) return fail(error, "Metal cannot make a pipeline of '%s': %s", kernel->name, reason(problem));
    return fail(error, "'%s' was recorded with groups of %lu threads, but its registers allow %lu on this GPU",
                kernel->name, (unsigned long)kernel->largest_group, (unsigned long)limit);
}

// Metal would abort at a dispatch that needs more than the GPU has.
static bool check_threadgroup_memory(Graph *graph, id<MTLDevice> device, const Launch *launch, char **error) {
    NSUInteger length = [graph->direct[launch->kernel] staticThreadgroupMemoryLength];
    for (const Binding *binding = launch->bindings; binding->use != END; binding++)
        if (binding->use == THREADGROUP) length += binding->offset;
    return length <= [device maxThreadgroupMemoryLength]
        || fail(error, "'%s' needs %lu bytes of threadgroup memory, which is more than this GPU has",
                kernels[launch->kernel].name, (unsigned long)length);
}

static MTLSize groups_of(const Launch *launch) {
    MTLSize threads = launch->threads, group = launch->group;
    return MTLSizeMake(threads.width / group.width, threads.height / group.height, threads.depth / group.depth);
}

static NSUInteger offset_of(const Binding *binding, const Line *line, NSUInteger pass) {
    return binding->offset + (binding->use == LIVE ? pass * line->row_step : 0);
}

// Leaves nil where Metal gives no indirect command buffer, or no pipeline for one.
static void make_commands(Graph *graph, id<MTLDevice> device, NSUInteger number) {
    const Line *line = &lines[number];
    for (NSUInteger i = 0; i < line->count; i++)
        if (!graph->indirect[line->steps[i].launch->kernel]) return;
    MTLIndirectCommandBufferDescriptor *descriptor = [[MTLIndirectCommandBufferDescriptor alloc] init];
    [descriptor setCommandTypes:line->command_type];
    [descriptor setInheritBuffers:NO];
    [descriptor setInheritPipelineState:NO];
    [descriptor setMaxKernelBufferBindCount:31];
    NSUInteger count = line->count * line->passes;
    graph->commands[number] = [device newIndirectCommandBufferWithDescriptor:descriptor maxCommandCount:count
                                                                     options:MTLResourceStorageModeShared];
    RELEASE(descriptor);
    if (!graph->commands[number]) return;

    [graph->commands[number] resetWithRange:NSMakeRange(0, count)];
    for (NSUInteger i = 0; i < count; i++) {
        NSUInteger pass = i / line->count;
        const Step *step = &line->steps[i % line->count];
        const Launch *launch = step->launch;
        id<MTLIndirectComputeCommand> command = [graph->commands[number] indirectComputeCommandAtIndex:i];
        if (step->barrier == ALWAYS || (step->barrier == AFTER_FIRST_PASS && pass)) [command setBarrier];
        [command setComputePipelineState:graph->indirect[launch->kernel]];
        for (const Binding *binding = launch->bindings; binding->use != END; binding++) {
            if (binding->use == THREADGROUP)
                [command setThreadgroupMemoryLength:binding->offset atIndex:binding->index];
            else
                [command setKernelBuffer:graph->objects[binding->object] offset:offset_of(binding, line, pass)
                                 atIndex:binding->index];
        }
        if (line->command_type == MTLIndirectCommandTypeConcurrentDispatch)
            [command concurrentDispatchThreadgroups:groups_of(launch) threadsPerThreadgroup:launch->group];
        else
            [command concurrentDispatchThreads:launch->threads threadsPerThreadgroup:launch->group];
    }
}

static void end_encoder(Encoding *encoding) {
    if (encoding->encoder) [encoding->encoder endEncoding];
    RELEASE(encoding->encoder);
}

// Gives the graph's own textures their first contents.
static bool fill_textures(Graph *graph, id<MTLDevice> device, char **error) {
    if (!lines[0].count) return true;
    id<MTLCommandQueue> queue = [device newCommandQueue];
    id<MTLCommandBuffer> buffer = queue ? [queue commandBuffer] : nil;
    bool is_done = false;
    if (buffer) {
        Encoding encoding = {graph, buffer, nil, false};
        encode_line(&encoding, 0, 1);
        [buffer commit];
        [buffer waitUntilCompleted];
        is_done = !encoding.has_failed && [buffer status] == MTLCommandBufferStatusCompleted;
    }
    RELEASE(queue);
    return is_done || fail(error, "its textures could not be filled: %s", reason(buffer ? [buffer error] : nil));
}

static bool make(Graph *graph, id<MTLDevice> device, id<MTLLibrary> given, char **error) {
    if (!device) return fail(error, "the device is nil");
    const char *gpu = [[device name] UTF8String];
    bool is_virtual = strstr(gpu, "virtual") || strstr(gpu, "Virtual");
    if (![device supportsFamily:MTLGPUFamilyApple7] && !(is_virtual && [device hasUnifiedMemory]))
        return fail(error, "'%s' is not Apple silicon of the M1's generation or later", gpu);
    graph->is_before_m3 = ![device supportsFamily:MTLGPUFamilyApple9];
    // Indirect commands can crash a virtual GPU. Validation forbids the empty dispatch that an M1 or M2 needs for them.
    bool may_be_indirect = !is_virtual && !(graph->is_before_m3 && strstr(object_getClassName(device), "Debug"));
    if (!check_supplied(graph, device, error) || !make_buffers(graph, device, error)
        || !make_textures_and_samplers(graph, device, error)) return false;

    NSError *problem = nil;
    id<MTLLibrary> library = given ? RETAIN(given) : compile(device, &problem);
    if (!library) return fail(error, "Metal's compiler refused $name.metal: %s", reason(problem));
    bool is_made = true;
    for (int number = 0; is_made && number < KERNEL_COUNT; number++)
        is_made = make_pipelines(graph, device, library, number, may_be_indirect, error);
    RELEASE(library);
    if (!is_made) return false;

    for (NSUInteger number = 1; number < LINE_COUNT; number++) {
        const Line *line = &lines[number];
        if (HAS_UNMERGED_LINES && (number < FIRST_UNMERGED_LINE) != graph->is_merged) continue;
        for (NSUInteger i = 0; i < line->count; i++) {
            const Launch *launch = line->steps[i].launch;
            if (!launch->blit && !check_threadgroup_memory(graph, device, launch, error)) return false;
        }
        if (line->command_type) make_commands(graph, device, number);
    }
    return fill_textures(graph, device, error);
}

// No keyword starts with an underscore, so no parameter of ${name}_create can hide it.
static Graph *_create(id<MTLDevice> device, id<MTLLibrary> library, const __unsafe_unretained id *supplied,
                      char **error) {
    Graph *graph = (Graph *)calloc(1, sizeof *graph);
    if (!graph) {
        fail(error, "there is no memory for the graph");
        return NULL;
    }
    graph->state = first_state;
    graph->is_merged = true;
    bool is_made = true;
    @autoreleasepool {
        for (int i = 0; i < SUPPLIED_COUNT; i++) {
            graph->objects[i] = supplied[i] ? RETAIN(supplied[i]) : nil;
            for (int other = 0; is_made && other < i; other++)
                if (supplied[i] && supplied[i] == supplied[other])
                    is_made = fail(error, "'%s' and '%s' are the same object", keywords[other], keywords[i]);
        }
        is_made = is_made && make(graph, device, library, error);
    }
    if (is_made) return graph;
    ${name}_free(graph);
    return NULL;
}
