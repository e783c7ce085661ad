"""The function that CUDA launches, which only hands its argument block to the glue."""


def ptx_entry(symbol: str, block_bytes: int, alignment: int, max_threads: int | None) -> str:
    """A CUDA kernel that takes the argument block by value and gives its address to `__mt_main`."""
    bound = f' "nvvm.maxntid"="{max_threads}"' if max_threads else ""
    block = f'ptr byval([{block_bytes} x i8]) align {alignment} "nvvm.grid_constant" %arguments'
    return (
        "declare void @__mt_main(ptr) convergent\n"
        f"define ptx_kernel void @{symbol}({block}) convergent nounwind{bound} {{\n"
        "  call void @__mt_main(ptr %arguments)\n"
        "  ret void\n}\n"
    )
