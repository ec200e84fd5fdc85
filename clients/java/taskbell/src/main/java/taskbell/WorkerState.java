package taskbell;

/**
 * A worker's state at one moment, for health checks and metrics.
 *
 * @param connected whether it has a session with a server
 * @param stopped whether it has ended, after a stop or a fatal error
 * @param running its attempts whose results are not recorded yet
 * @param slots how many attempts it executes at once
 * @param lastError why it has no session, or null
 */
public record WorkerState(
    boolean connected, boolean stopped, int running, int slots, String lastError) {}
