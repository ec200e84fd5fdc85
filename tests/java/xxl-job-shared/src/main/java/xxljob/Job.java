package xxljob;

/** A job in a form that every release of xxl-job-core can run. */
@FunctionalInterface
interface Job {
  /** Returns the message of a success. */
  String run(String param) throws Exception;
}
