package taskbell;

import java.util.List;

/** Runs after a round. It ends and is retried like a {@link Handler}. */
@FunctionalInterface
public interface AfterRoundHandler {
  /** Gets how each shard ended, in the order of their indexes. */
  void handle(Run run, List<ShardResult> results) throws Exception;
}
