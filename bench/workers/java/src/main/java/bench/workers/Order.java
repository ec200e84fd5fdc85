package bench.workers;

/** A task's data. */
record Order(long id, long millis) {}
