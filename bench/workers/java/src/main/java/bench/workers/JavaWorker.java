package bench.workers;

import bench.Samples;
import java.io.IOException;
import taskbell.Worker;

/** The plain Java worker, with a no-op handler. Its argument is the number of slots. */
public final class JavaWorker {
  private JavaWorker() {}

  public static void main(String[] arguments) throws IOException {
    Samples samples = new Samples();
    Worker.builder()
        .slots(Integer.parseInt(arguments[0]))
        .reuseThreads(System.getenv("BENCH_REUSE_THREADS").equals("1"))
        .handle("order", run -> samples.recordStart(run.data(Order.class).id(), run.scheduledAt()))
        .build()
        .run();
  }
}
