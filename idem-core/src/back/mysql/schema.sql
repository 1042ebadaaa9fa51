CREATE TABLE IF NOT EXISTS `{name}` (
    key_hash   BINARY(32) NOT NULL PRIMARY KEY,
    version    BINARY(16) NOT NULL,
    written_at BIGINT NOT NULL,
    expires_at BIGINT,
    unsettled  BOOLEAN NOT NULL,
    data       LONGBLOB NOT NULL,
    INDEX unsettled (unsettled),
    INDEX expiry (expires_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS `{name}_meta` (
    format INT NOT NULL PRIMARY KEY,
    id     BINARY(16) NOT NULL
) ENGINE = InnoDB;
INSERT IGNORE INTO `{name}_meta` VALUES (1, UNHEX(REPLACE(UUID(), '-', '')));
