package taskbell;

/**
 * The result of saving a task.
 *
 * @param id the id that was given, or else a new UUID
 * @param created false if a task had this id already, which is left as it was. A debounced save
 *     always takes effect, so it gives true.
 */
public record Saved(String id, boolean created) {}
