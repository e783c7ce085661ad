// MARK: - Encoding

static bool open_encoder(Encoding *encoding) {
    if (!encoding->encoder && !encoding->has_failed) {
        id<MTLComputeCommandEncoder> encoder = [encoding->buffer computeCommandEncoder];
        encoding->encoder = encoder ? RETAIN(encoder) : nil;
        encoding->has_failed = !encoder;
    }
    return !encoding->has_failed;
}

// The rows are written by a kernel, so that they change in the order of the queue.
static void encode_rows(Encoding *encoding, const Line *line, NSUInteger passes) {
    Graph *graph = encoding->graph;
    NSUInteger rows = line->row_step ? passes : 1, length = rows * line->row_length;
    State state = graph->state;
    for (NSUInteger row = 0; row < rows; row++) {
        memcpy(graph->rows + row * line->row_length, line->row, line->row_length);
        line->fill_row(&state, graph->rows + row * line->row_length);
        if (line->advance) line->advance(&state, 1);
    }
    if (!open_encoder(encoding)) return;
    [encoding->encoder setComputePipelineState:graph->direct[COPYING_KERNEL]];
    for (NSUInteger at = 0; at < length; at += 4096) {  // the most that setBytes takes
        NSUInteger part = length - at < 4096 ? length - at : 4096;
        uint32_t threads = (uint32_t)part / 16;
        [encoding->encoder setBuffer:graph->objects[line->live] offset:at atIndex:0];
        [encoding->encoder setBytes:graph->rows + at length:part atIndex:1];
        [encoding->encoder setBytes:&threads length:sizeof threads atIndex:2];
        [encoding->encoder dispatchThreadgroups:MTLSizeMake(1, 1, 1) threadsPerThreadgroup:MTLSizeMake(threads, 1, 1)];
    }
}

static void encode_directly(Encoding *encoding, const Line *line, const Launch *launch, NSUInteger pass) {
    Graph *graph = encoding->graph;
    if (launch->blit) {
        end_encoder(encoding);
        id<MTLBlitCommandEncoder> blitter = [encoding->buffer blitCommandEncoder];
        if ((encoding->has_failed = !blitter)) return;
        launch->blit(graph->objects, blitter);
        [blitter endEncoding];
        return;
    }
    if (!open_encoder(encoding)) return;
    id<MTLComputeCommandEncoder> encoder = encoding->encoder;
    [encoder setComputePipelineState:graph->direct[launch->kernel]];
    for (const Binding *binding = launch->bindings; binding->use != END; binding++) {
        id object = graph->objects[binding->object];
        if (binding->use == THREADGROUP) [encoder setThreadgroupMemoryLength:binding->offset atIndex:binding->index];
        else if (binding->use == TEXTURE) [encoder setTexture:object atIndex:binding->index];
        else if (binding->use == SAMPLER) [encoder setSamplerState:object atIndex:binding->index];
        else [encoder setBuffer:object offset:offset_of(binding, line, pass) atIndex:binding->index];
    }
    MTLSize threads = launch->threads, group = launch->group;
    if (threads.width % group.width || threads.height % group.height || threads.depth % group.depth)
        [encoder dispatchThreads:threads threadsPerThreadgroup:group];
    else
        [encoder dispatchThreadgroups:groups_of(launch) threadsPerThreadgroup:group];
    // Or it would count against the later kernels of this encoder.
    for (const Binding *binding = launch->bindings; binding->use != END; binding++)
        if (binding->use == THREADGROUP) [encoder setThreadgroupMemoryLength:0 atIndex:binding->index];
}

static void encode_indirectly(Encoding *encoding, NSUInteger number, NSUInteger passes) {
    Graph *graph = encoding->graph;
    const Line *line = &lines[number];
    MTLResourceUsage usages[OBJECT_COUNT + 1] = {0};
    bool is_used[KERNEL_COUNT + 1] = {false};
    for (NSUInteger i = 0; i < line->count; i++) {
        const Launch *launch = line->steps[i].launch;
        is_used[launch->kernel] = true;
        for (const Binding *binding = launch->bindings; binding->use != END; binding++) {
            if (binding->use != THREADGROUP) usages[binding->object] |= MTLResourceUsageRead;
            if (binding->use == WRITE) usages[binding->object] |= MTLResourceUsageWrite;
        }
    }
    NSUInteger count = passes * line->count;
    for (NSUInteger start = 0, range = 0; start < count; start = line->range_ends[range++]) {
        NSUInteger end = line->range_ends[range] < count ? line->range_ends[range] : count;
        end_encoder(encoding);
        if (!open_encoder(encoding)) return;
        for (int object = 0; object < OBJECT_COUNT; object++)
            if (usages[object]) [encoding->encoder useResource:graph->objects[object] usage:usages[object]];
        // An M1 or M2 may crash on a pipeline that only indirect commands use. An empty dispatch is the cure.
        for (int kernel = 0; graph->is_before_m3 && kernel < KERNEL_COUNT; kernel++) {
            if (!is_used[kernel]) continue;
            [encoding->encoder setComputePipelineState:graph->indirect[kernel]];
            [encoding->encoder dispatchThreadgroups:MTLSizeMake(0, 0, 0) threadsPerThreadgroup:MTLSizeMake(0, 0, 0)];
        }
        [encoding->encoder executeCommandsInBuffer:graph->commands[number] withRange:NSMakeRange(start, end - start)];
    }
    end_encoder(encoding);
}

static void encode_line(Encoding *encoding, NSUInteger number, uint64_t times) {
    const Line *line = &lines[number];
    while (times && !encoding->has_failed) {
        NSUInteger passes = !line->count || times < line->passes ? times : line->passes;
        @autoreleasepool {
            if (line->row) encode_rows(encoding, line, passes);
            if (encoding->graph->commands[number]) encode_indirectly(encoding, number, passes);
            else for (NSUInteger i = 0; i < passes * line->count && !encoding->has_failed; i++)
                encode_directly(encoding, line, line->steps[i % line->count].launch, i / line->count);
        }
        if (line->advance) line->advance(&encoding->graph->state, passes);
        times -= passes;
    }
}

static bool encode(Graph *graph, id<MTLCommandBuffer> buffer, uint64_t repeat, char **error) {
    if (!buffer) return fail(error, "the command buffer is nil");
    MTLCommandBufferStatus status = [buffer status];
    if (status != MTLCommandBufferStatusNotEnqueued && status != MTLCommandBufferStatusEnqueued)
        return fail(error, "the command buffer has been committed already");
    if (repeat > INT64_MAX) return fail(error, "repeat is negative, or over 2^63 - 1");
    if (!repeat) return true;
    if (!check_state(&graph->state, repeat, error)) return false;
    State before = graph->state;
    Encoding encoding = {graph, buffer, nil, false};
    encode_passes(&encoding, repeat);
    end_encoder(&encoding);
    if (!encoding.has_failed) return true;
    graph->state = before;
    return fail(error, "the command buffer gave no encoder. It holds a part of the work: do not commit it");
}
