"""A graph of one call, which gets the code that is specialised for its grid and its integers."""


def recorded(cpu, kernel, *arguments, threads):
    with cpu.record() as graph:
        kernel(*arguments, threads=threads)
    return graph


def replayed(cpu, kernel, *arguments, threads):
    recorded(cpu, kernel, *arguments, threads=threads).run()
