package taskbell;

/**
 * The result of saving a task.
 *
 * @param id the id that was given, or else a new UUID
 * @param created false if a task had this id already. That task is left as it was.
 */
public record Saved(String id, boolean created) {}
