// Backup and Load. Each goes through a temporary file, so that no transaction
// waits for the network.
#pragma once

#include <grpcpp/support/server_callback.h>

#include "calibrant/v1/backup.pb.h"
#include "server/rpc/open_call.h"

namespace calibrant {

// They delete themselves.
grpc::ServerWriteReactor<v1::BackupResponse>* NewBackupReactor(OpenCall call,
                                                               const v1::BackupRequest* request);
grpc::ServerReadReactor<v1::LoadRequest>* NewLoadReactor(OpenCall call, v1::LoadResponse* response);

}  // namespace calibrant
