// jemalloc's options. The variable _RJEM_MALLOC_CONF overrides them.
const char *_rjem_malloc_conf =
    // Each arena keeps freed pages of its own, and the default is four arenas for each core.
    "narenas:2,"
    // A freed block of 4 MiB or more goes back to the kernel at once.
    "oversize_threshold:4194304,"
    // Smaller ones are kept for reuse for a second, and go back during later allocations.
    "dirty_decay_ms:1000,"
    // A transparent huge page is resident as a whole, however little of it is used.
    "thp:never";
