// Sends a launch between two stamps. In Python, another thread could take the GIL while the first holds the GPU.

struct Timespec {
    long seconds, nanoseconds;
};

extern "C" int clock_gettime(int clock, Timespec* time);

struct Bracket {
    long (*launch)(const char*);
    unsigned long* gate;
    long clock;
    long sending, submitted;
};

static long now(const Bracket& bracket) {
    Timespec time;
    clock_gettime(bracket.clock, &time);
    return time.seconds * 1'000'000'000 + time.nanoseconds;
}

extern "C" int __mt_bracket(Bracket* bracket, const char* before, const char* launch, const char* after, long ticket) {
    int status = bracket->launch(before);
    bracket->sending = now(*bracket);
    if (!status) status = bracket->launch(launch);
    bracket->submitted = now(*bracket);
    if (!status) status = bracket->launch(after);
    __atomic_store_n(bracket->gate, ticket, __ATOMIC_RELEASE);
    return status;
}
